; The thread pool behind every parallel loop: one for the process, shared by all calling threads.
;
; TVM's own pool belongs to the thread that first used it. It takes half the cores, pins them, spins
; for milliseconds against other libraries' workers, and hangs in a forked child. This one is in
; LLVM IR because TVM can load that on a machine with no C compiler.
;
; A job is a number of tasks. Whoever lowers `unclaimed` owes it one task, and the job's fields stay
; valid until `unfinished` reaches zero. Each thread looks for that task from the start of its own
; share, so that from call to call the same data tends to meet the same core's cache.
;
; A thread that waits briefly keeps its core. On a busy machine, one that yields gets it back only
; after another program's time slice, which is longer than most jobs.
;
; Workers may not use the caller's core. In a virtual machine, Linux often wakes one there although
; another core is idle, and takes tens of milliseconds to part them.
;
; A thread may instead be the guest of an OpenMP runtime, such as PyTorch's, whose workers spin for
; milliseconds after each of its operators. Its jobs then run on those workers, and not against them.

%Host = type { ptr, i32 }                         ; GOMP_parallel or null, thread count
%Visit = type { ptr, ptr, %Environment, i32, i32 } ; task, closure, environment, next task, failed
%Environment = type { ptr, i32 }                  ; TVMParallelGroupEnv: unused handle, task count

@threads = internal global i32 1, align 64        ; how many may work, the caller included
@host_key = internal global i64 0                 ; of the thread's %Host, if it has one
@workers = internal global i32 0                  ; how many have been started
@handles = internal global [1024 x i64] zeroinitializer   ; theirs, by number from 1
@avoided = internal global i32 -1                 ; the core that they keep off
@allowed = internal global [128 x i8] zeroinitializer, align 8   ; their cores, that one included
@given = internal global [128 x i8] zeroinitializer, align 8     ; the mask that they got here
@busy = internal global i32 0, align 64
@task = internal global ptr null
@closure = internal global ptr null
@environment = internal global %Environment zeroinitializer
@failed = internal global i32 0
@unclaimed = internal global i32 0, align 64
@unfinished = internal global i32 0, align 64
@sleepers = internal global i32 0, align 64
@taken = internal global [16384 x i8] zeroinitializer, align 64   ; 16 tasks for each of 1024 threads
@mutex = internal global [128 x i8] zeroinitializer, align 64
@wakeup = internal global [128 x i8] zeroinitializer, align 64

@nothing = internal global i64 0, align 64
@error_kind = internal constant [12 x i8] c"MemoryError\00"
@error_text = internal constant [42 x i8] c"no memory for a kernel's temporary buffer\00"

; What the Python side needs, in the order of `_Table` there.
@table = internal constant [6 x ptr] [ptr @launch, ptr @reset, ptr @threads, ptr @allocate, ptr @deallocate, ptr @host_key]

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare ptr @pthread_getspecific(i64)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i64 @pthread_self()
declare i32 @memcmp(ptr, ptr, i64)
declare ptr @memcpy(ptr, ptr, i64)
declare i32 @sched_yield()
declare i32 @timespec_get(ptr, i32)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
declare void @TVMFFIErrorSetRaisedFromCStr(ptr, ptr)
declare i64 @llvm.smin.i64(i64, i64)

; Only Linux has these.
declare extern_weak i32 @sched_getcpu()
declare extern_weak i32 @pthread_getaffinity_np(i64, i64, ptr)
declare extern_weak i32 @pthread_setaffinity_np(i64, i64, ptr)

; A TVM packed function that returns the address of the table as an integer.
define i32 @__tvm_ffi_table(ptr %handle, ptr %arguments, i32 %count, ptr %result) {
  store i64 1, ptr %result                        ; kTVMFFIInt
  %payload = getelementptr i8, ptr %result, i64 8
  store ptr @table, ptr %payload
  ret i32 0
}

; Start with no workers: at load, and in a forked child, which has none of its parent's threads.
define internal void @reset() {
  store i32 0, ptr @workers
  store i32 -1, ptr @avoided
  call void @llvm.memset.p0.i64(ptr @given, i8 0, i64 128, i1 false)
  store i32 0, ptr @busy
  store i32 0, ptr @unclaimed
  store i32 0, ptr @unfinished
  store i32 0, ptr @sleepers
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @wakeup, ptr null)
  ret void
}

; Stands in for TVMBackendParallelLaunch. The closure begins with the loop's trip count.
define internal i32 @launch(ptr %task, ptr %closure, i32 %ignored) {
entry:
  %private = alloca %Environment
  %trips = load i64, ptr %closure
  %key = load i64, ptr @host_key
  %host = call ptr @pthread_getspecific(i64 %key)
  %is_guest = icmp ne ptr %host, null
  %host_setting = getelementptr %Host, ptr %host, i32 0, i32 1
  %setting = select i1 %is_guest, ptr %host_setting, ptr @threads
  %threads = load atomic i32, ptr %setting monotonic, align 4
  %wide = zext i32 %threads to i64
  %most = mul i64 %wide, 16                       ; several tasks a thread even out a late start
  %least = call i64 @llvm.smin.i64(i64 %trips, i64 %most)
  %count = trunc i64 %least to i32
  %many_trips = icmp sgt i64 %trips, 1
  %many_threads = icmp sgt i32 %threads, 1
  %worthwhile = and i1 %many_trips, %many_threads
  br i1 %worthwhile, label %choose, label %alone

choose:
  br i1 %is_guest, label %guest, label %acquire

guest:
  %parallel = load ptr, ptr %host
  %has_workers = icmp ne ptr %parallel, null
  br i1 %has_workers, label %visit, label %acquire

visit:
  %visited = call i32 @visit(ptr %parallel, i32 %threads, ptr %task, ptr %closure, i32 %count)
  br label %finish

acquire:                                          ; a second caller works alone rather than wait
  %was_busy = atomicrmw xchg ptr @busy, i32 1 acquire
  %free = icmp eq i32 %was_busy, 0
  br i1 %free, label %publish, label %alone

alone:
  store %Environment { ptr null, i32 1 }, ptr %private
  %status = call i32 %task(i32 0, ptr %private, ptr %closure)
  ret i32 %status

publish:
  call void @start_workers(i32 %threads)
  call void @keep_workers_away()
  call void @llvm.memset.p0.i64(ptr @taken, i8 0, i64 %least, i1 false)
  store ptr %task, ptr @task
  store ptr %closure, ptr @closure
  %count_field = getelementptr %Environment, ptr @environment, i32 0, i32 1
  store i32 %count, ptr %count_field
  store atomic i32 0, ptr @failed monotonic, align 4
  store atomic i32 %count, ptr @unfinished monotonic, align 4
  store atomic i32 %count, ptr @unclaimed seq_cst, align 4
  %sleepers = load atomic i32, ptr @sleepers seq_cst, align 4
  %any_asleep = icmp ne i32 %sleepers, 0
  br i1 %any_asleep, label %wake, label %work

wake:
  call i32 @pthread_mutex_lock(ptr @mutex)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  call i32 @pthread_cond_broadcast(ptr @wakeup)
  br label %work

work:
  call void @run_tasks(i32 0)
  %since = call i64 @now()
  br label %join

join:
  %unfinished = load atomic i32, ptr @unfinished acquire, align 4
  %finished = icmp eq i32 %unfinished, 0
  br i1 %finished, label %release, label %linger

linger:
  %patient = call i1 @is_within(i64 %since, i64 1000000)
  br i1 %patient, label %join, label %yield

yield:                                            ; the worker may be waiting for this very core
  call i32 @sched_yield()
  br label %join

release:
  %pooled = load atomic i32, ptr @failed monotonic, align 4
  store atomic i32 0, ptr @busy release, align 4
  br label %finish

finish:
  %failed = phi i32 [ %visited, %visit ], [ %pooled, %release ]
  %succeeded = icmp eq i32 %failed, 0
  br i1 %succeeded, label %done, label %raise

raise:                                            ; a worker's own error stays on its thread
  call void @TVMFFIErrorSetRaisedFromCStr(ptr @error_kind, ptr @error_text)
  br label %done

done:
  ret i32 %failed
}

define internal i32 @visit(ptr %parallel, i32 %threads, ptr %task, ptr %closure, i32 %count) {
  %job = alloca %Visit
  %with_task = insertvalue %Visit zeroinitializer, ptr %task, 0
  %with_closure = insertvalue %Visit %with_task, ptr %closure, 1
  %whole = insertvalue %Visit %with_closure, i32 %count, 2, 1
  store %Visit %whole, ptr %job
  call void %parallel(ptr @visitor, ptr %job, i32 %threads, i32 0)
  %failed_field = getelementptr %Visit, ptr %job, i32 0, i32 4
  %failed = load i32, ptr %failed_field
  ret i32 %failed
}

; What each of the host's threads runs.
define internal void @visitor(ptr %job) {
entry:
  %task = load ptr, ptr %job
  %closure_field = getelementptr %Visit, ptr %job, i32 0, i32 1
  %closure = load ptr, ptr %closure_field
  %environment = getelementptr %Visit, ptr %job, i32 0, i32 2
  %count_field = getelementptr %Visit, ptr %job, i32 0, i32 2, i32 1
  %count = load i32, ptr %count_field
  %next = getelementptr %Visit, ptr %job, i32 0, i32 3
  %failed = getelementptr %Visit, ptr %job, i32 0, i32 4
  br label %claim

claim:
  %id = atomicrmw add ptr %next, i32 1 monotonic
  %any = icmp slt i32 %id, %count
  br i1 %any, label %run, label %done

run:
  %status = call i32 %task(i32 %id, ptr %environment, ptr %closure)
  atomicrmw or ptr %failed, i32 %status monotonic
  br label %claim

done:
  ret void
}

; Stands in for TVMBackendAllocWorkspace, whose C++ exception would end the process from a worker.
define internal ptr @allocate(i32 %device, i32 %number, i64 %bytes, i32 %code, i32 %bits) {
entry:
  %is_empty = icmp eq i64 %bytes, 0               ; a small temporary is on the stack instead
  br i1 %is_empty, label %none, label %some

none:
  ret ptr @nothing

some:
  %over = add i64 %bytes, 63
  %whole_lines = and i64 %over, -64
  %memory = call ptr @aligned_alloc(i64 64, i64 %whole_lines)
  %refused = icmp eq ptr %memory, null
  br i1 %refused, label %raise, label %done

raise:
  call void @TVMFFIErrorSetRaisedFromCStr(ptr @error_kind, ptr @error_text)
  br label %done

done:
  ret ptr %memory
}

; Stands in for TVMBackendFreeWorkspace.
define internal i32 @deallocate(i32 %device, i32 %number, ptr %memory) {
  %is_none = icmp eq ptr %memory, @nothing
  %owned = select i1 %is_none, ptr null, ptr %memory
  call void @free(ptr %owned)
  ret i32 0
}

; If the system refuses a thread, the others do its share.
define internal void @start_workers(i32 %threads) {
entry:
  br label %next

next:
  %started = load i32, ptr @workers
  %number = add i32 %started, 1
  %needed = icmp slt i32 %number, %threads
  br i1 %needed, label %start, label %done

start:
  %argument = inttoptr i32 %number to ptr
  %handle = getelementptr i64, ptr @handles, i32 %number
  %error = call i32 @pthread_create(ptr %handle, ptr null, ptr @worker, ptr %argument)
  %ok = icmp eq i32 %error, 0
  br i1 %ok, label %count, label %done

count:
  store i32 %number, ptr @workers
  store i32 -1, ptr @avoided
  br label %next

done:
  ret void
}

; It calls the system only if the caller has moved.
define internal void @keep_workers_away() {
entry:
  %own = alloca [128 x i8], align 8
  %theirs = alloca [128 x i8], align 8
  %can_ask = icmp ne ptr @sched_getcpu, null
  %can_get = icmp ne ptr @pthread_getaffinity_np, null
  %can_set = icmp ne ptr @pthread_setaffinity_np, null
  %can_read = and i1 %can_ask, %can_get
  %can = and i1 %can_read, %can_set
  br i1 %can, label %ask, label %done

ask:
  %core = call i32 @sched_getcpu()
  %before = load i32, ptr @avoided
  %has_moved = icmp ne i32 %core, %before
  %fits_a_mask = icmp ult i32 %core, 1024
  %workers = load i32, ptr @workers
  %has_workers = icmp sgt i32 %workers, 0
  %is_new = and i1 %has_moved, %fits_a_mask
  %needed = and i1 %is_new, %has_workers
  br i1 %needed, label %read, label %done

read:
  store i32 %core, ptr @avoided
  %self = call i64 @pthread_self()
  %first = load i64, ptr getelementptr (i64, ptr @handles, i32 1)
  %own_error = call i32 @pthread_getaffinity_np(i64 %self, i64 128, ptr %own)
  %their_error = call i32 @pthread_getaffinity_np(i64 %first, i64 128, ptr %theirs)
  %error = or i32 %own_error, %their_error
  %is_read = icmp eq i32 %error, 0
  br i1 %is_read, label %compare, label %done

compare:                                          ; a mask that someone else has set, as taskset does, holds
  %from_given = call i32 @memcmp(ptr %theirs, ptr @given, i64 128)
  %from_own = call i32 @memcmp(ptr %theirs, ptr %own, i64 128)
  %is_changed = icmp ne i32 %from_given, 0
  %is_shared = icmp eq i32 %from_own, 0
  %is_imposed = or i1 %is_changed, %is_shared
  br i1 %is_imposed, label %adopt, label %exclude

adopt:
  call ptr @memcpy(ptr @allowed, ptr %theirs, i64 128)
  br label %exclude

exclude:
  call ptr @memcpy(ptr @given, ptr @allowed, i64 128)
  %offset = lshr i32 %core, 3
  %place = getelementptr i8, ptr @given, i32 %offset
  %low = trunc i32 %core to i8
  %shift = and i8 %low, 7
  %bit = shl i8 1, %shift
  %others = xor i8 %bit, -1
  %byte = load i8, ptr %place
  %cleared = and i8 %byte, %others
  store i8 %cleared, ptr %place
  br label %move

move:                                             ; the system refuses an empty mask
  %number = phi i32 [ %workers, %exclude ], [ %lower, %move ]
  %handle = getelementptr i64, ptr @handles, i32 %number
  %worker = load i64, ptr %handle
  call i32 @pthread_setaffinity_np(i64 %worker, i64 128, ptr @given)
  %lower = sub i32 %number, 1
  %any = icmp sgt i32 %lower, 0
  br i1 %any, label %move, label %done

done:
  ret void
}

define internal void @run_tasks(i32 %number) {
entry:
  br label %look

look:
  %left = load atomic i32, ptr @unclaimed monotonic, align 4
  %any = icmp sgt i32 %left, 0
  br i1 %any, label %claim, label %done

claim:
  %fewer = sub i32 %left, 1
  %outcome = cmpxchg ptr @unclaimed, i32 %left, i32 %fewer acquire monotonic
  %claimed = extractvalue { i32, i1 } %outcome, 1
  br i1 %claimed, label %run, label %look

run:
  %count_field = getelementptr %Environment, ptr @environment, i32 0, i32 1
  %count = load i32, ptr %count_field
  %id = call i32 @take_task(i32 %number, i32 %count)
  %task = load ptr, ptr @task
  %closure = load ptr, ptr @closure
  %status = call i32 %task(i32 %id, ptr @environment, ptr %closure)
  atomicrmw or ptr @failed, i32 %status monotonic
  atomicrmw sub ptr @unfinished, i32 1 release
  br label %look

done:
  ret void
}

define internal i32 @take_task(i32 %number, i32 %count) {
entry:
  %threads = load atomic i32, ptr @threads monotonic, align 4
  %scaled = mul i32 %number, %count
  %share = udiv i32 %scaled, %threads
  br label %look

look:
  %cursor = phi i32 [ %share, %entry ], [ %next, %look ], [ %next, %take ]
  %id = urem i32 %cursor, %count
  %next = add i32 %cursor, 1
  %flag = getelementptr i8, ptr @taken, i32 %id
  %seen = load atomic i8, ptr %flag monotonic, align 1
  %looks_free = icmp eq i8 %seen, 0
  br i1 %looks_free, label %take, label %look

take:
  %before = atomicrmw xchg ptr %flag, i8 1 monotonic
  %ours = icmp eq i8 %before, 0
  br i1 %ours, label %done, label %look

done:
  ret i32 %id
}

; Whether there is a task, and this worker's number is within the thread setting.
define internal i1 @is_wanted(i32 %number) {
  %left = load atomic i32, ptr @unclaimed seq_cst, align 4
  %threads = load atomic i32, ptr @threads monotonic, align 4
  %any = icmp sgt i32 %left, 0
  %allowed = icmp slt i32 %number, %threads
  %wanted = and i1 %any, %allowed
  ret i1 %wanted
}

; In nanoseconds.
define internal i64 @now() {
  %time = alloca { i64, i64 }
  call i32 @timespec_get(ptr %time, i32 1)        ; TIME_UTC
  %seconds = load i64, ptr %time
  %rest_field = getelementptr i64, ptr %time, i32 1
  %rest = load i64, ptr %rest_field
  %whole = mul i64 %seconds, 1000000000
  %total = add i64 %whole, %rest
  ret i64 %total
}

; A clock that is set back ends the wait too.
define internal i1 @is_within(i64 %since, i64 %nanoseconds) {
  %now = call i64 @now()
  %passed = sub i64 %now, %since
  %within = icmp ult i64 %passed, %nanoseconds
  ret i1 %within
}

; Work, stay awake in case another job follows, then sleep. That is for a tenth of a millisecond after
; a job ends, and for a whole one at most while others finish it.
define internal ptr @worker(ptr %argument) {
entry:
  %number = ptrtoint ptr %argument to i32
  br label %rest

rest:
  %since = call i64 @now()
  br label %poll

poll:
  %last_busy = phi i64 [ %since, %rest ], [ %last_busy, %quiet ], [ %now, %others_work ]
  %wanted = call i1 @is_wanted(i32 %number)
  br i1 %wanted, label %work, label %idle

work:
  call void @run_tasks(i32 %number)
  br label %rest

idle:
  %unfinished = load atomic i32, ptr @unfinished monotonic, align 4
  %finished = icmp eq i32 %unfinished, 0
  br i1 %finished, label %quiet, label %others_work

others_work:
  %now = call i64 @now()
  %is_brief = call i1 @is_within(i64 %since, i64 1000000)
  br i1 %is_brief, label %poll, label %lie_down

quiet:
  %patient = call i1 @is_within(i64 %last_busy, i64 100000)
  br i1 %patient, label %poll, label %lie_down

lie_down:
  call i32 @pthread_mutex_lock(ptr @mutex)
  atomicrmw add ptr @sleepers, i32 1 seq_cst
  br label %check

check:
  %called = call i1 @is_wanted(i32 %number)
  br i1 %called, label %awake, label %sleep

sleep:
  call i32 @pthread_cond_wait(ptr @wakeup, ptr @mutex)
  ; A short job is over by now. Staying up is what catches the next one.
  %threads = load atomic i32, ptr @threads monotonic, align 4
  %allowed = icmp slt i32 %number, %threads
  br i1 %allowed, label %awake, label %check

awake:
  atomicrmw sub ptr @sleepers, i32 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %rest
}

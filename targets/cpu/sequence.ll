; Runs a table of kernels in order, so that a whole graph is one call from Python.

%Any = type { i64, i64 }                          ; TVMFFIAny: a type index and a value
%Call = type { ptr, ptr, i64 }                    ; a packed function, its arguments, their count

; A packed function that returns the address of `run`.
define i32 @__tvm_ffi_locate(ptr %handle, ptr %arguments, i32 %given, ptr %result) {
  store i64 1, ptr %result                        ; kTVMFFIInt
  %payload = getelementptr %Any, ptr %result, i32 0, i32 1
  store ptr @run, ptr %payload
  ret i32 0
}

; run(table, count) returns how many kernels had all their conditions hold. If that is fewer than
; `count`, the status word of the next one is in the word before the table. It returns -1 if one
; raised an error.
define internal i64 @run(ptr %table, i64 %count) {
entry:
  %returned = alloca %Any
  %status_field = getelementptr %Any, ptr %returned, i32 0, i32 1
  br label %next

next:
  %number = phi i64 [ 0, %entry ], [ %following, %check ]
  %more = icmp slt i64 %number, %count
  br i1 %more, label %call, label %done

call:
  %row = getelementptr %Call, ptr %table, i64 %number
  %fields = load %Call, ptr %row
  %function = extractvalue %Call %fields, 0
  %its_arguments = extractvalue %Call %fields, 1
  %wide_count = extractvalue %Call %fields, 2
  %its_count = trunc i64 %wide_count to i32
  store %Any zeroinitializer, ptr %returned
  %error = call i32 %function(ptr null, ptr %its_arguments, i32 %its_count, ptr %returned)
  %ran = icmp eq i32 %error, 0
  br i1 %ran, label %check, label %raise

check:
  %status = load i64, ptr %status_field
  %following = add i64 %number, 1
  %all_hold = icmp eq i64 %status, 9223372036854775807
  br i1 %all_hold, label %next, label %stop

stop:
  %before = getelementptr i64, ptr %table, i64 -1
  store i64 %status, ptr %before
  br label %done

done:
  ret i64 %number

raise:
  ret i64 -1
}

; Checks a kernel's arguments against its signature, which `entry.py` writes as a table of words.
;
; The table starts with the number of arguments. A scalar is then the word -1. An array is its
; rank, its DLDataType, 1 if it may have any strides, and a word for each axis: the extent, or -1 for
; any, or -2 - (argument * 64 + axis) for that of an earlier axis.

%Any = type { i32, i32, ptr }                     ; TVMFFIAny: a type index and a value
; DLTensor: data, device type and number, rank, dtype, shape, strides, byte offset
%Tensor = type { ptr, i32, i32, i32, i32, ptr, ptr, i64 }

; A packed function that returns the address of `fit`.
define i32 @__tvm_ffi_locate(ptr %handle, ptr %arguments, i32 %given, ptr %result) {
  store i64 1, ptr %result                        ; kTVMFFIInt
  %payload = getelementptr i8, ptr %result, i64 8
  store ptr @fit, ptr %payload
  ret i32 0
}

; Null for an argument that is no array.
define internal ptr @tensor_at(ptr %arguments, i64 %number) {
  %place = getelementptr %Any, ptr %arguments, i64 %number
  %any = load %Any, ptr %place
  %type = extractvalue %Any %any, 0
  %value = extractvalue %Any %any, 2
  %is_pointer = icmp eq i32 %type, 7              ; kTVMFFIDLTensorPtr
  %is_object = icmp eq i32 %type, 70              ; kTVMFFITensor, which follows its header
  %in_object = getelementptr i8, ptr %value, i64 24
  %other = select i1 %is_object, ptr %in_object, ptr null
  %tensor = select i1 %is_pointer, ptr %value, ptr %other
  ret ptr %tensor
}

; Returns 1 if the arguments fit, and else 0.
define internal i32 @fit(ptr %table, ptr %arguments, i32 %given) {
entry:
  %count = load i64, ptr %table
  %wide_given = sext i32 %given to i64
  %first_row = getelementptr i64, ptr %table, i64 1
  %has_all = icmp eq i64 %count, %wide_given
  br i1 %has_all, label %next, label %no

next:
  %number = phi i64 [ 0, %entry ], [ %following, %scalar ], [ %following, %array_end ]
  %row = phi ptr [ %first_row, %entry ], [ %after_rank, %scalar ], [ %after_extents, %array_end ]
  %following = add i64 %number, 1
  %more = icmp slt i64 %number, %count
  br i1 %more, label %argument, label %yes

argument:
  %rank = load i64, ptr %row
  %after_rank = getelementptr i64, ptr %row, i64 1
  %is_scalar = icmp slt i64 %rank, 0
  br i1 %is_scalar, label %scalar, label %array

scalar:
  %type_field = getelementptr %Any, ptr %arguments, i64 %number, i32 0
  %type = load i32, ptr %type_field
  %from_int = sub i32 %type, 1                    ; kTVMFFIInt, Bool and Float are 1 to 3
  %is_number = icmp ult i32 %from_int, 3
  br i1 %is_number, label %next, label %no

array:
  %tensor = call ptr @tensor_at(ptr %arguments, i64 %number)
  %is_array = icmp ne ptr %tensor, null
  br i1 %is_array, label %header, label %no

header:
  %fields = load %Tensor, ptr %tensor
  %data = extractvalue %Tensor %fields, 0
  %device = extractvalue %Tensor %fields, 1
  %its_rank = extractvalue %Tensor %fields, 3
  %its_dtype = extractvalue %Tensor %fields, 4
  %shape = extractvalue %Tensor %fields, 5
  %strides = extractvalue %Tensor %fields, 6
  %offset = extractvalue %Tensor %fields, 7
  %dtype = load i32, ptr %after_rank
  %view_word = getelementptr i64, ptr %row, i64 2
  %is_view = load i64, ptr %view_word
  %extents = getelementptr i64, ptr %row, i64 3
  %after_extents = getelementptr i64, ptr %extents, i64 %rank
  %may_stride = icmp ne i64 %is_view, 0
  %has_no_strides = icmp eq ptr %strides, null
  %skips_strides = or i1 %may_stride, %has_no_strides
  %wide_rank = sext i32 %its_rank to i64
  %same_rank = icmp eq i64 %wide_rank, %rank
  %same_dtype = icmp eq i32 %its_dtype, %dtype
  %on_cpu = icmp eq i32 %device, 1
  %no_offset = icmp eq i64 %offset, 0
  %same_type = and i1 %same_rank, %same_dtype
  %reachable = and i1 %on_cpu, %no_offset
  %header_fits = and i1 %same_type, %reachable
  br i1 %header_fits, label %next_axis, label %no

; From the last axis, so that `size` is the stride of a row-major array.
next_axis:
  %left = phi i64 [ %rank, %header ], [ %axis, %extent_fits ], [ %axis, %stride ]
  %size = phi i64 [ 1, %header ], [ %larger, %extent_fits ], [ %larger, %stride ]
  %axis = sub i64 %left, 1
  %more_axes = icmp sgt i64 %left, 0
  br i1 %more_axes, label %extent, label %array_end

extent:
  %found_place = getelementptr i64, ptr %shape, i64 %axis
  %found = load i64, ptr %found_place
  %larger = mul i64 %size, %found
  %word_place = getelementptr i64, ptr %extents, i64 %axis
  %word = load i64, ptr %word_place
  %is_shared = icmp slt i64 %word, -1
  br i1 %is_shared, label %shared, label %stated

stated:
  %is_any = icmp eq i64 %word, -1
  %is_stated = icmp eq i64 %word, %found
  %is_allowed = or i1 %is_any, %is_stated
  br i1 %is_allowed, label %extent_fits, label %no

shared:
  %position = sub i64 -2, %word
  %owner_number = lshr i64 %position, 6
  %owner_axis = and i64 %position, 63
  %owner = call ptr @tensor_at(ptr %arguments, i64 %owner_number)
  %owner_field = getelementptr %Tensor, ptr %owner, i32 0, i32 5
  %owner_shape = load ptr, ptr %owner_field
  %owner_place = getelementptr i64, ptr %owner_shape, i64 %owner_axis
  %earlier = load i64, ptr %owner_place
  %agrees = icmp eq i64 %earlier, %found
  br i1 %agrees, label %extent_fits, label %no

extent_fits:
  %is_unit = icmp eq i64 %found, 1
  %skips = or i1 %skips_strides, %is_unit
  br i1 %skips, label %next_axis, label %stride

stride:
  %step_place = getelementptr i64, ptr %strides, i64 %axis
  %step = load i64, ptr %step_place
  %is_compact = icmp eq i64 %step, %size
  br i1 %is_compact, label %next_axis, label %no

array_end:
  %has_data = icmp ne ptr %data, null
  %is_empty = icmp eq i64 %size, 0
  %is_there = or i1 %has_data, %is_empty
  br i1 %is_there, label %next, label %no

yes:
  ret i32 1

no:
  ret i32 0
}

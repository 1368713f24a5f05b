// RUN: tle-opt %s --tle-to-linalg | FileCheck %s

!ub = memref<8xf32, #tle.space<ub>>
!value = tensor<8xf32>

// CHECK-LABEL: @written_while_needed
// CHECK: memref.copy %alloc, %[[COPY:.*]] :
// CHECK-NEXT: bufferization.to_tensor %[[COPY]] restrict writable
func.func @written_while_needed(%new: !value) -> !value {
  %a = tle.alloc : !ub
  %old = tle.to_tensor %a : !ub
  tle.write %new, %a : !ub
  %sum = arith.addf %old, %new : !value
  return %sum : !value
}

// CHECK-LABEL: @written_afterwards
// CHECK-NOT: memref.copy
// CHECK: bufferization.to_tensor %alloc restrict :
func.func @written_afterwards(%new: !value) {
  %a = tle.alloc : !ub
  %old = tle.to_tensor %a : !ub
  %sum = arith.addf %old, %new : !value
  tle.write %sum, %a : !ub
  return
}

// CHECK-LABEL: @last_use_takes_the_buffer_over
// CHECK-NOT: memref.copy
// CHECK: bufferization.to_tensor %alloc restrict writable
func.func @last_use_takes_the_buffer_over(%new: !value) -> !value {
  %a = tle.alloc : !ub
  %b = tle.alloc : !ub
  tle.write %new, %a : !ub
  %value = tle.to_tensor %a : !ub
  tle.write %new, %b : !ub
  return %value : !value
}

// CHECK-LABEL: @needed_through_a_slice
// CHECK: memref.copy
func.func @needed_through_a_slice(%new: !value) -> tensor<4xf32> {
  %a = tle.alloc : !ub
  %old = tle.to_tensor %a : !ub
  %part = tensor.extract_slice %old[0] [4] [1] : !value to tensor<4xf32>
  tle.write %new, %a : !ub
  return %part : tensor<4xf32>
}

// CHECK-LABEL: @needed_by_the_next_iteration
// CHECK: memref.copy
// CHECK: scf.for
func.func @needed_by_the_next_iteration(%n: index) {
  %a = tle.alloc : !ub
  %old = tle.to_tensor %a : !ub
  scf.for %i = %n to %n step %n {
    %twice = arith.addf %old, %old : !value
    tle.write %twice, %a : !ub
  }
  return
}

// CHECK-LABEL: @carried_over_the_back_edge
// CHECK: scf.for
// CHECK: memref.copy
func.func @carried_over_the_back_edge(%n: index, %new: !value) {
  %a = tle.alloc : !ub
  %last = scf.for %i = %n to %n step %n iter_args(%previous = %new) -> !value {
    tle.write %new, %a : !ub
    %use = arith.addf %previous, %new : !value
    %now = tle.to_tensor %a : !ub
    scf.yield %now : !value
  }
  return
}

// CHECK-LABEL: @refilled_each_iteration
// CHECK-NOT: memref.copy
// CHECK: return
func.func @refilled_each_iteration(%n: index, %new: !value) {
  %a = tle.alloc : !ub
  %total = scf.for %i = %n to %n step %n iter_args(%sum = %new) -> !value {
    tle.write %new, %a : !ub
    %now = tle.to_tensor %a : !ub
    %next = arith.addf %sum, %now : !value
    scf.yield %next : !value
  }
  return
}

// RUN: tle-opt %s --cse --canonicalize | FileCheck %s

!ub = memref<8xf32, #tle.space<ub>>

// CHECK-LABEL: @reads_merge_only_between_writes
// CHECK: %[[BEFORE:.*]] = tle.to_tensor
// CHECK-NEXT: tle.add
// CHECK-NEXT: %[[AFTER:.*]] = tle.to_tensor
// CHECK-NEXT: return %[[BEFORE]], %[[BEFORE]], %[[AFTER]]
func.func @reads_merge_only_between_writes(%a: !ub) -> (tensor<8xf32>, tensor<8xf32>, tensor<8xf32>) {
  %first = tle.to_tensor %a : !ub
  %second = tle.to_tensor %a : !ub
  tle.add %a, %a, %a : !ub, !ub, !ub
  %third = tle.to_tensor %a : !ub
  return %first, %second, %third : tensor<8xf32>, tensor<8xf32>, tensor<8xf32>
}

// CHECK-LABEL: @allocations_stay_apart_and_unused_ones_go
// CHECK-NEXT: %[[A:.*]] = tle.alloc
// CHECK-NEXT: %[[B:.*]] = tle.alloc
// CHECK-NEXT: return %[[A]], %[[B]]
func.func @allocations_stay_apart_and_unused_ones_go() -> (!ub, !ub) {
  %a = tle.alloc : !ub
  %b = tle.alloc : !ub
  %unused = tle.alloc : !ub
  %unread = tle.to_tensor %unused : !ub
  return %a, %b : !ub, !ub
}

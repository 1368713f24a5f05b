// RUN: tle-opt %s --mlir-print-op-generic | tle-opt | tle-opt | FileCheck %s

!ub = memref<8x32xi32, #tle.space<ub>>
!global = memref<8x32xi32, strided<[?, 1], offset: ?>>

// CHECK-LABEL: @every_op
func.func @every_op(%rows: !global, %n: index, %address: i64) {
  // CHECK: %[[A:.*]] = tle.alloc : memref<8x32xi32, #tle.space<ub>>
  %a = tle.alloc : !ub
  // CHECK: tle.copy %arg0, %[[A]] [%arg1, %arg1] :
  tle.copy %rows, %a [%n, %n] : !global to !ub
  // CHECK: tle.copy %[[A]], %arg0 :
  tle.copy %a, %rows : !ub to !global
  // CHECK: %[[T:.*]] = tle.to_tensor %[[A]] :
  %t = tle.to_tensor %a : !ub
  // CHECK: tle.write %[[T]], %[[A]] :
  tle.write %t, %a : !ub
  // CHECK: tle.subview %[[A]][%arg1, %arg1] [1, 2] : {{.*}} to memref<16xi32, strided<[2], offset: ?>, #tle.space<ub>>
  %row = tle.subview %a[%n, %n] [1, 2] : !ub to memref<16xi32, strided<[2], offset: ?>, #tle.space<ub>>
  // CHECK: tle.add %[[A]], %[[A]], %[[A]] :
  tle.add %a, %a, %a : !ub, !ub, !ub
  // CHECK: tle.div unsigned %[[A]], %[[A]], %[[A]] :
  tle.div unsigned %a, %a, %a : !ub, !ub, !ub
  // CHECK: tle.from_address %arg2 : memref<?xf16>
  %pointer = tle.from_address %address : memref<?xf16>
  // CHECK: tle.print " t: " (%[[T]] : tensor<8x32xi32>) {hex, is_signed = array<i1: true>}
  tle.print " t: " (%t : tensor<8x32xi32>) {is_signed = array<i1: true>, hex}
  return
}

// RUN: tle-opt %s --tle-to-linalg --canonicalize | FileCheck %s

!ub = memref<32xf32, #tle.space<ub>>
!half = memref<16xf32, strided<[1], offset: ?>, #tle.space<ub>>
!global = memref<32xf32, strided<[1], offset: ?>>

// CHECK-LABEL: @constant_extents_need_no_window
// CHECK-NEXT: memref.copy %arg0, %arg1 {inter_no_alias}
func.func @constant_extents_need_no_window(%source: !global, %buffer: !ub) {
  %c32 = arith.constant 32 : index
  tle.copy %source, %buffer [%c32] {inter_no_alias} : !global to !ub
  return
}

// CHECK-LABEL: @extents_are_clamped
// CHECK: %[[BELOW:.*]] = arith.minsi %arg2, %c32
// CHECK: %[[SIZE:.*]] = arith.maxsi %[[BELOW]], %c0
// CHECK: %[[FROM:.*]] = memref.subview %arg0[0] [%[[SIZE]]] [1]
// CHECK: %[[TO:.*]] = memref.subview %arg1[0] [%[[SIZE]]] [1]
// CHECK: memref.copy %[[FROM]], %[[TO]]
func.func @extents_are_clamped(%source: !global, %buffer: !ub, %n: index) {
  tle.copy %source, %buffer [%n] : !global to !ub
  return
}

// CHECK-LABEL: @offsets_are_clamped
// CHECK: %[[BELOW:.*]] = arith.minsi %arg1, %c16
// CHECK: %[[OFFSET:.*]] = arith.maxsi %[[BELOW]], %c0
// CHECK: memref.subview %arg0[%[[OFFSET]]] [16] [1]
func.func @offsets_are_clamped(%buffer: !ub, %n: index) -> !half {
  %window = tle.subview %buffer[%n] [1] : !ub to !half
  return %window : !half
}

// CHECK-LABEL: @overlapping_copy_is_staged
// CHECK: %[[STAGE:.*]] = memref.alloc() : memref<16xf32, #tle.space<ub>>
// CHECK-NEXT: memref.copy %{{.*}}, %[[STAGE]]
// CHECK-NEXT: memref.copy %[[STAGE]]
func.func @overlapping_copy_is_staged() {
  %c0 = arith.constant 0 : index
  %c15 = arith.constant 15 : index
  %buffer = tle.alloc : !ub
  %low = tle.subview %buffer[%c0] [1] : !ub to !half
  %high = tle.subview %buffer[%c15] [1] : !ub to !half
  tle.copy %low, %high : !half to !half
  return
}

// CHECK-LABEL: @disjoint_copy_is_direct
// CHECK: %[[LOW:.*]] = memref.subview %{{.*}}[0] [16] [1]
// CHECK-NEXT: %[[HIGH:.*]] = memref.subview %{{.*}}[16] [16] [1]
// CHECK-NEXT: memref.copy %[[LOW]], %[[HIGH]]
func.func @disjoint_copy_is_direct() {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %buffer = tle.alloc : !ub
  %low = tle.subview %buffer[%c0] [1] : !ub to !half
  %high = tle.subview %buffer[%c16] [1] : !ub to !half
  tle.copy %low, %high : !half to !half
  return
}

// RUN: tle-opt %s --tle-to-linalg | FileCheck %s

!floats = memref<32xf32, #tle.space<ub>>
!half = memref<16xf32, strided<[1], offset: ?>, #tle.space<ub>>
!integers = memref<32xi32, #tle.space<ub>>

// CHECK-LABEL: @in_place
// CHECK: %[[MAX:.*]] = arith.maxnumf
// CHECK-NEXT: bufferization.materialize_in_destination %[[MAX]] in writable %alloc :
func.func @in_place() {
  %a = tle.alloc : !floats
  %b = tle.alloc : !floats
  tle.max %a, %b, %a : !floats, !floats, !floats
  return
}

// CHECK-LABEL: @partial_overlap_goes_through_a_tensor
// CHECK: %[[SUM:.*]] = arith.addf
// CHECK-NEXT: bufferization.materialize_in_destination %[[SUM]]
func.func @partial_overlap_goes_through_a_tensor(%m: index, %n: index) {
  %a = tle.alloc : !floats
  %input = tle.subview %a[%m] [1] : !floats to !half
  %output = tle.subview %a[%n] [1] : !floats to !half
  tle.add %input, %input, %output : !half, !half, !half
  return
}

// CHECK-LABEL: @signs
// CHECK: arith.divsi
// CHECK: arith.divui
// CHECK: arith.minui
func.func @signs(%a: !integers) {
  tle.div %a, %a, %a : !integers, !integers, !integers
  tle.div unsigned %a, %a, %a : !integers, !integers, !integers
  tle.min unsigned %a, %a, %a : !integers, !integers, !integers
  return
}

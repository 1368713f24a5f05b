// RUN: tle-opt %s --split-input-file --tle-to-linalg --tle-print-llvm=processor=haswell -o %t | FileCheck %s
// RUN: tle-opt %s --split-input-file --tle-to-linalg --tle-print-llvm=processor=skylake-avx512 -o %t \
// RUN:   | FileCheck %s --check-prefix=WIDE
// REQUIRES: x86_64

!row = tensor<1024xf32>
!view = memref<1024xf32, strided<[1]>>

// A chain between a load and a store is one loop, which reads global memory in place.
// CHECK-LABEL: ModuleID = 'chain'
// CHECK-NOT: store <16 x float>
// CHECK: load <16 x float>
// CHECK-NEXT: fmul <16 x float>
// CHECK-NEXT: fadd <16 x float>
// CHECK-NOT: br
// CHECK: store <16 x float>
func.func @chain(%in: memref<?xf32>, %out: memref<?xf32>, %gx: i32, %gy: i32, %gz: i32, %x: i32, %y: i32, %z: i32) {
  %source = memref.reinterpret_cast %in to offset: [0], sizes: [1024], strides: [1] : memref<?xf32> to !view
  %target = memref.reinterpret_cast %out to offset: [0], sizes: [1024], strides: [1] : memref<?xf32> to !view
  %scratch = memref.alloc() : memref<1024xf32>
  memref.copy %source, %scratch : !view to memref<1024xf32>
  %row = bufferization.to_tensor %scratch restrict writable : memref<1024xf32>
  %square = arith.mulf %row, %row : !row
  %sum = arith.addf %square, %row : !row
  bufferization.materialize_in_destination %sum in writable %target : (!row, !view) -> ()
  return
}

// -----

!row = tensor<1024xf32>

// A carried tensor that is updated under a condition stays in one tile: the header and 4096 bytes.
// CHECK-LABEL: ModuleID = 'in_place'
// CHECK: @needs = {{.*}} { i64 4160, i64 0 }
// CHECK: store <16 x float> zeroinitializer
// CHECK-NOT: <16 x float>
// CHECK: ret i32 -1
func.func @in_place(%out: memref<?xf32>, %n: index, %on: i1, %gx: i32, %gy: i32, %gz: i32, %x: i32, %y: i32, %z: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1.0 : f32
  %zeros = arith.constant dense<0.0> : !row
  %filled = scf.for %i = %c0 to %n step %c1 iter_args(%row = %zeros) -> !row {
    %next = scf.if %on -> !row {
      %updated = tensor.insert %one into %row[%i] : !row
      scf.yield %updated : !row
    } else {
      scf.yield %row : !row
    }
    scf.yield %next : !row
  }
  %last = tensor.extract %filled[%n] : !row
  memref.store %last, %out[%c0] : memref<?xf32>
  return
}

// -----

!square = tensor<48x48xf32>
!view = memref<48x48xf32, strided<[48, 1]>>

// A product keeps six rows of two registers each, and a sum has four registers of partial results.
// CHECK-LABEL: ModuleID = 'blocked'
// CHECK-COUNT-6: call <16 x float> @llvm.fmuladd.v16f32
// CHECK-NOT: call <16 x float> @llvm.fmuladd
// CHECK: load <32 x float>
// WIDE-COUNT-6: call <48 x float> @llvm.fmuladd.v48f32
func.func @blocked(%data: memref<?xf32>, %gx: i32, %gy: i32, %gz: i32, %x: i32, %y: i32, %z: i32) {
  %c0 = arith.constant 0 : index
  %view = memref.reinterpret_cast %data to offset: [0], sizes: [48, 48], strides: [48, 1] : memref<?xf32> to !view
  %a = bufferization.to_tensor %view restrict : !view
  %product = linalg.matmul ins(%a, %a : !square, !square) outs(%a : !square) -> !square
  %zeros = arith.constant dense<0.0> : tensor<48xf32>
  %sums = linalg.reduce { arith.addf } ins(%product : !square) outs(%zeros : tensor<48xf32>) dimensions = [1]
  %scalar = tensor.extract %sums[%c0] : tensor<48xf32>
  memref.store %scalar, %data[%c0] : memref<?xf32>
  return
}

// -----

!buffer = memref<2x4xf32, #tle.space<ub>>

// A box that is known to be empty makes no code.
// CHECK-LABEL: ModuleID = 'empty_box'
// CHECK: define
// CHECK-NEXT: ret i32 -1
func.func @empty_box(%gx: i32, %gy: i32, %gz: i32, %x: i32, %y: i32, %z: i32) {
  %c0 = arith.constant 0 : index
  %a = tle.alloc : !buffer
  %b = tle.alloc : !buffer
  tle.copy %a, %b [%c0, %c0] : !buffer to !buffer
  return
}

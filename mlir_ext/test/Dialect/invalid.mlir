// RUN: tle-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{must be statically shaped memref in a #tle.space}}
%0 = tle.alloc : memref<8xf32>

// -----

// expected-error @below {{needs positive sizes}}
%0 = tle.alloc : memref<0xf32, #tle.space<ub>>

// -----

// expected-error @below {{needs the identity layout}}
%0 = tle.alloc : memref<8xf32, strided<[2]>, #tle.space<ub>>

// -----

func.func @global_to_global(%a: memref<8xf32>) {
  // expected-error @below {{needs a buffer on at least one side}}
  tle.copy %a, %a : memref<8xf32> to memref<8xf32>
  return
}

// -----

func.func @converting(%a: memref<8xf16>, %b: memref<8xf32, #tle.space<ub>>) {
  // expected-error @below {{does not convert, but copies 'f16' to 'f32'}}
  tle.copy %a, %b : memref<8xf16> to memref<8xf32, #tle.space<ub>>
  return
}

// -----

func.func @shapes(%a: memref<4xf32>, %b: memref<8xf32, #tle.space<ub>>) {
  // expected-error @below {{needs extents}}
  tle.copy %a, %b : memref<4xf32> to memref<8xf32, #tle.space<ub>>
  return
}

// -----

func.func @extents(%a: memref<8xf32>, %b: memref<8xf32, #tle.space<ub>>, %n: index) {
  // expected-error @below {{has 2 extents for rank 1}}
  tle.copy %a, %b [%n, %n] : memref<8xf32> to memref<8xf32, #tle.space<ub>>
  return
}

// -----

func.func @window_too_wide(%a: memref<8xf32, #tle.space<ub>>, %n: index) {
  // expected-error @below {{does not fit in dimension 0: 5 elements of stride 2 in 8}}
  %0 = tle.subview %a[%n] [2] : memref<8xf32, #tle.space<ub>> to memref<5xf32, strided<[2], offset: ?>, #tle.space<ub>>
  return
}

// -----

func.func @window_in_another_space(%a: memref<8xf32, #tle.space<ub>>, %n: index) {
  // expected-error @below {{should have type 'memref<4xf32, strided<[1], offset: ?>, #tle.space<ub>>'}}
  %0 = tle.subview %a[%n] [1] : memref<8xf32, #tle.space<ub>> to memref<4xf32, strided<[1], offset: ?>, #tle.space<l1>>
  return
}

// -----

func.func @math_on_two_shapes(%a: memref<8xf32, #tle.space<ub>>, %b: memref<4xf32, #tle.space<ub>>) {
  // expected-error @below {{have same shape}}
  tle.max %a, %b, %a : memref<8xf32, #tle.space<ub>>, memref<4xf32, #tle.space<ub>>, memref<8xf32, #tle.space<ub>>
  return
}

// -----

func.func @signs(%n: i32) {
  // expected-error @below {{has 0 entries in is_signed for 1 values}}
  tle.print "n" (%n : i32) {is_signed = array<i1>}
  return
}

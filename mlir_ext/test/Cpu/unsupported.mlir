// RUN: tle-opt %s --split-input-file --tle-print-llvm --verify-diagnostics

// expected-error @below {{last arguments are not three i32 grid sizes and three program ids}}
func.func @no_grid() {
  return
}

// -----

func.func private @no_such_function(f32) -> f32

func.func @call(%value: f32, %gx: i32, %gy: i32, %gz: i32, %x: i32, %y: i32, %z: i32) {
  // expected-error @below {{cannot compile a call to 'no_such_function'}}
  %0 = func.call @no_such_function(%value) : (f32) -> f32
  return
}

// -----

func.func @dynamic(%n: index, %gx: i32, %gy: i32, %gz: i32, %x: i32, %y: i32, %z: i32) {
  // expected-error @below {{cannot compile the type tensor<?xf32>}}
  %0 = tensor.empty(%n) : tensor<?xf32>
  return
}

// -----

func.func @chosen_buffer(%on: i1, %gx: i32, %gy: i32, %gz: i32, %x: i32, %y: i32, %z: i32) {
  %a = memref.alloc() : memref<8xf32>
  %b = memref.alloc() : memref<8xf32>
  // expected-error @below {{cannot compile a buffer that is carried by control flow}}
  %0 = arith.select %on, %a, %b : memref<8xf32>
  return
}

// Reductions. Long rows are reduced a vector at a time; otherwise each lane computes one element of the result.
#include "Cpu/Emitter.h"
#include "Cpu/Numbers.h"

namespace mlir::tle::cpu {
namespace {

/// Shorter rows cost more to fold within a register than to spread over lanes.
constexpr int64_t kShortestFoldedRow = 8;

/// Whether the elements may be combined in any order.
bool isCommutative(linalg::ReduceOp op) {
  Block &body = *op.getBlock();
  Operation &combiner = body.front();
  return body.getNumArguments() == 2 && body.getOperations().size() == 2 &&
         combiner.hasTrait<OpTrait::IsCommutative>() && combiner.getNumResults() == 1 &&
         body.back().getOperand(0) == combiner.getResult(0) &&
         llvm::all_of(body.getArguments(), [&](Value argument) { return argument.hasOneUse(); });
}

/// Whether partial results can stand in for elements. As in Triton, a combiner is taken to be associative.
bool canRegroup(linalg::ReduceOp op) {
  auto types = op.getBlock()->getArgumentTypes();
  return hasElementwiseBody(op) && !op.hasIndexSemantics() &&
         std::equal(types.begin() + op.getNumDpsInputs(), types.end(), types.begin());
}

} // namespace

/// Combines the whole row along `dim` that `position` lies in, with a commutative combiner.
Reg Emitter::reduceRow(linalg::ReduceOp op, Regs position, unsigned dim) {
  Value input = op.getInputs().front();
  auto combine = [&](Reg lhs, Reg rhs) { return applyBody(*op.getBlock(), {lhs, rhs}, {}).front(); };
  Operation &combiner = op.getBlock()->front();
  if (!isa<arith::MaxNumFOp, arith::MinNumFOp>(combiner) || isNarrowFloat(getElementTypeOrSelf(input)))
    return foldRow(input, position, dim, combine);

  // LLVM's own extrema take half the instructions, but may pick either zero. So a result of zero is computed again.
  auto intrinsic = isa<arith::MaxNumFOp>(combiner) ? llvm::Intrinsic::maxnum : llvm::Intrinsic::minnum;
  Reg quick =
      foldRow(input, position, dim, [&](Reg lhs, Reg rhs) { return code.CreateBinaryIntrinsic(intrinsic, lhs, rhs); });
  llvm::AllocaInst *result = code.variable(quick);
  code.branch(code.CreateFCmpOEQ(quick, llvm::Constant::getNullValue(quick->getType())),
              [&] { code.CreateStore(foldRow(input, position, dim, combine), result); });
  return code.read(result);
}

Reg Emitter::foldRow(Value input, Regs position, unsigned dim, function_ref<Reg(Reg, Reg)> combine) {
  int64_t length = shapeOf(input)[dim];
  // Four registers of partial results hide the latency of the combiner.
  int64_t width = std::min<int64_t>(4 * code.processor.lanes, llvm::bit_floor<uint64_t>(length));
  auto chunkAt = [&](Reg start) {
    position[dim] = start;
    return evaluate(input, Lanes::along(position, dim, width));
  };
  llvm::AllocaInst *running = code.variable(chunkAt(code.index(0)));
  code.repeat(code.index(length / width - 1), [&](Reg chunk) {
    Reg start = code.addProduct(code.index(width), chunk, code.index(width));
    code.CreateStore(combine(chunkAt(start), code.read(running)), running);
  });

  // Halve the partial results down to one, taking in what is left of the row on the way.
  Reg partial = code.read(running);
  for (int64_t left = length % width; (width /= 2);) {
    partial = combine(code.takeLanes(partial, 0, width), code.takeLanes(partial, width, width));
    if (left >= width) {
      partial = combine(chunkAt(code.index(length - left)), partial);
      left -= width;
    }
  }
  return partial;
}

/// Combines the elements of `lanes`, a power of two, in a tree of neighbours. That needs only associativity.
Regs Emitter::reduceInOrder(linalg::ReduceOp op, const Lanes &lanes) {
  Regs partial = llvm::map_to_vector<4>(op.getInputs(), [&](Value input) { return evaluate(input, lanes); });
  for (unsigned width = lanes.width() / 2; width > 0; width /= 2) {
    Regs arguments;
    // The body takes the later elements first.
    for (unsigned first : {1, 0})
      for (Reg vector : partial)
        arguments.push_back(code.takeLanes(vector, first, width, /*step=*/2));
    partial = applyBody(*op.getBlock(), arguments, {});
    for (Reg &result : partial)
      result = code.spread(result, width);
  }
  return partial;
}

void Emitter::emit(linalg::ReduceOp op) {
  if (!op.hasPureTensorSemantics() || op.getDimensions().size() != 1)
    return emit(cast<linalg::LinalgOp>(*op));
  ArrayRef<int64_t> shape = shapeOf(op.getInputs().front());
  unsigned dim = op.getDimensions().front();
  int64_t length = shape[dim], chunk = 4 * code.processor.lanes;
  bool isRow = dim == innerDim(shape);
  bool inAnyOrder = isRow && isCommutative(op) && length >= kShortestFoldedRow;
  bool inChunks = isRow && canRegroup(op) && length >= 2 * chunk;
  unsigned width = inAnyOrder || inChunks || !hasElementwiseBody(op) ? 1 : 2 * code.processor.lanes;

  Dims inputDims;
  for (unsigned each = 0; each < shape.size(); ++each)
    inputDims.push_back(each == dim ? std::nullopt : std::optional(each - (each > dim)));

  SmallVector<View> outputs = bindOutputs(op);
  forEachLanes(code, shapeOf(op->getResult(0)), width, [&](const Lanes &target) {
    Lanes source = target.project(code, inputDims);
    auto totals = llvm::map_to_vector(outputs, [&](const View &out) { return code.variable(out.load(code, target)); });
    auto accumulate = [&](Regs arguments) {
      for (llvm::AllocaInst *total : totals)
        arguments.push_back(code.read(total));
      for (auto [total, result] : llvm::zip(totals, runBody(op, arguments, source)))
        code.CreateStore(code.spread(result, target.width()), total);
    };

    if (inAnyOrder) {
      accumulate({reduceRow(op, source.position, dim)});
    } else {
      int64_t chunks = inChunks ? length / chunk : 0;
      code.repeat(code.index(chunks), [&](Reg number) {
        source.position[dim] = code.CreateMul(number, code.index(chunk));
        accumulate(reduceInOrder(op, Lanes::along(source.position, dim, chunk)));
      });
      code.repeat(code.index(length - chunks * chunk), [&](Reg number) {
        source.position[dim] = code.addProduct(code.index(chunks * chunk), number, code.index(1));
        accumulate(llvm::map_to_vector<4>(op.getInputs(), [&](Value input) { return evaluate(input, source); }));
      });
    }
    for (auto [output, total] : llvm::zip(outputs, totals))
      output.store(code, target, code.read(total));
  });
}

} // namespace mlir::tle::cpu

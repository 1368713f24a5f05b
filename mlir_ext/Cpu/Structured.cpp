// Reductions, and the general loops for any other linalg op that cannot be fused.
#include "Cpu/Emitter.h"

namespace mlir::tle::cpu {
namespace {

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

/// Null for an expression other than sums of products of loop indices and constants.
Reg evaluateAffine(CodeBuilder &code, AffineExpr expr, ArrayRef<Reg> position) {
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return position[dim.getPosition()];
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return code.index(constant.getValue());
  if (expr.getKind() != AffineExprKind::Add && expr.getKind() != AffineExprKind::Mul)
    return nullptr;
  auto binary = cast<AffineBinaryOpExpr>(expr);
  Reg lhs = evaluateAffine(code, binary.getLHS(), position), rhs = evaluateAffine(code, binary.getRHS(), position);
  if (!lhs || !rhs)
    return nullptr;
  return expr.getKind() == AffineExprKind::Add ? code.CreateAdd(lhs, rhs) : code.CreateMul(lhs, rhs);
}

} // namespace

/// Runs the body of `op` once. Only an elementwise body takes vectors.
Regs Emitter::runBody(linalg::LinalgOp op, ArrayRef<Reg> arguments, const Lanes &iteration) {
  Block &body = *op.getBlock();
  if (hasElementwiseBody(op))
    return applyBody(body, arguments, iteration);
  for (auto [argument, reg] : llvm::zip(body.getArguments(), arguments))
    scalars[argument] = reg;
  iterations[op] = iteration.position;
  emitBlock(body);
  return scalarsOf(body.getTerminator()->getOperands());
}

/// Gives each result a tile that holds its initial value, and returns the views of all outputs.
SmallVector<View> Emitter::bindOutputs(linalg::LinalgOp op) {
  SmallVector<View> outputs;
  for (OpOperand &init : op.getDpsInitsMutable()) {
    if (isa<MemRefType>(init.get().getType())) {
      outputs.push_back(viewFor(init.get()));
      continue;
    }
    Tile tile = writableCopy(init);
    bindTile(op.getTiedOpResult(&init), tile);
    outputs.push_back(tile.view);
  }
  return outputs;
}

/// Combines the `length` elements from `lanes` on, with a commutative combiner.
Reg Emitter::reduceRow(linalg::ReduceOp op, Lanes lanes, int64_t length) {
  auto combine = [&](Reg lhs, Reg rhs) { return applyBody(*op.getBlock(), {lhs, rhs}, {}).front(); };
  auto chunkAt = [&](Reg start) {
    lanes.position[lanes.dim] = start;
    return evaluate(op.getInputs().front(), lanes);
  };
  // Four registers of partial results hide the latency of the combiner.
  lanes.width = std::min<int64_t>(4 * code.processor.lanes, llvm::bit_floor<uint64_t>(length));
  Reg width = code.index(lanes.width);
  llvm::AllocaInst *running = code.variable(chunkAt(code.index(0)));
  code.repeat(code.index(length / lanes.width - 1), [&](Reg chunk) {
    code.CreateStore(combine(chunkAt(code.addProduct(width, chunk, width)), code.read(running)), running);
  });

  // Halve the partial results down to one, taking in what is left of the row on the way.
  Reg partial = code.read(running);
  for (int64_t left = length % lanes.width; (lanes.width /= 2);) {
    partial = combine(code.takeLanes(partial, 0, lanes.width), code.takeLanes(partial, lanes.width, lanes.width));
    if (left >= lanes.width) {
      partial = combine(chunkAt(code.index(length - left)), partial);
      left -= lanes.width;
    }
  }
  return partial;
}

/// Combines the elements of `lanes`, a power of two, in a tree of neighbours. That needs only associativity.
Regs Emitter::reduceInOrder(linalg::ReduceOp op, const Lanes &lanes) {
  Regs partial = llvm::map_to_vector<4>(op.getInputs(), [&](Value input) { return evaluate(input, lanes); });
  for (unsigned width = lanes.width / 2; width > 0; width /= 2) {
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
  if (!op.hasPureTensorSemantics() || shapeOf(op.getInputs().front()).empty())
    return emit(cast<linalg::LinalgOp>(*op));
  SmallVector<View> outputs = bindOutputs(op);
  SmallVector<int64_t> shape(shapeOf(op.getInputs().front()));
  SmallVector<std::optional<unsigned>> kept;
  for (unsigned dim = 0; dim < shape.size(); ++dim)
    if (!llvm::is_contained(op.getDimensions(), dim))
      kept.push_back(dim);

  auto accumulate = [&](const Lanes &lanes, Regs arguments) {
    Lanes target = lanes.project(code, kept);
    for (const View &output : outputs)
      arguments.push_back(output.load(code, target));
    for (auto [output, result] : llvm::zip(outputs, runBody(op, arguments, lanes)))
      output.store(code, target, result);
  };

  unsigned inner = innerDim(shape);
  bool reducesRows = !llvm::is_contained(kept, inner);
  if (reducesRows && isCommutative(op)) {
    int64_t length = std::exchange(shape[inner], 1);
    return code.forEachPosition(code.indices(shape), [&](Regs position) {
      accumulate({position}, {reduceRow(op, {position, inner}, length)});
    });
  }
  if (int64_t chunk = 4 * code.processor.lanes; reducesRows && canRegroup(op) && shape[inner] >= 2 * chunk) {
    int64_t length = std::exchange(shape[inner], 1);
    return code.forEachPosition(code.indices(shape), [&](Regs position) {
      auto take = [&](int64_t first, int64_t count, unsigned width) {
        code.repeat(code.index(count), [&](Reg step) {
          position[inner] = code.addProduct(code.index(first), step, code.index(width));
          accumulate({position}, reduceInOrder(op, {position, inner, width}));
        });
      };
      take(0, length / chunk, chunk);
      take(length - length % chunk, length % chunk, 1);
    });
  }
  unsigned width = !reducesRows && hasElementwiseBody(op) ? 2 * code.processor.lanes : 1;
  forEachLanes(code, shape, width, [&](const Lanes &lanes) {
    accumulate(lanes, llvm::map_to_vector<4>(op.getInputs(), [&](Value input) { return evaluate(input, lanes); }));
  });
}

void Emitter::emit(linalg::LinalgOp op) {
  for (Value operand : op->getOperands())
    if (isa<MemRefType>(operand.getType()))
      noteAccess(operand);
  SmallVector<View> outputs = bindOutputs(op);
  if (auto shape = outputs.front().staticShape(); shape && isa<linalg::FillOp>(op)) {
    Reg value = runBody(op, {scalars[op->getOperand(0)]}, {}).front();
    return forEachLanes(code, *shape, 2 * code.processor.lanes,
                        [&](const Lanes &lanes) { outputs.front().store(code, lanes, value); });
  }

  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  Regs sizes(op.getNumLoops());
  for (auto [operand, map] : llvm::zip(op->getOperands(), maps))
    for (auto [dim, expr] : llvm::enumerate(map.getResults()))
      if (auto loop = dyn_cast<AffineDimExpr>(expr))
        sizes[loop.getPosition()] =
            isa<MemRefType>(operand.getType()) ? viewFor(operand).sizes[dim] : code.index(shapeOf(operand)[dim]);

  unsigned inputs = op.getNumDpsInputs();
  code.forEachPosition(sizes, [&](Regs position) {
    auto elementOf = [&](unsigned operand) {
      Lanes element;
      for (AffineExpr expr : maps[operand].getResults())
        if (!element.position.emplace_back(evaluateAffine(code, expr, position)))
          throw Unsupported{op, "an indexing map that divides"};
      return element;
    };
    Regs arguments;
    for (BlockArgument argument : op.getBlock()->getArguments()) {
      unsigned number = argument.getArgNumber();
      Value operand = op->getOperand(number);
      if (number >= inputs)
        arguments.push_back(outputs[number - inputs].load(code, elementOf(number)));
      else if (isa<MemRefType>(operand.getType()))
        arguments.push_back(viewFor(operand).load(code, elementOf(number)));
      else
        arguments.push_back(evaluate(operand, elementOf(number)));
    }
    for (auto [number, result] : llvm::enumerate(runBody(op, arguments, {position})))
      outputs[number].store(code, elementOf(inputs + number), result);
  });
}

} // namespace mlir::tle::cpu

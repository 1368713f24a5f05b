// Loops for any linalg op that is not fused and has no faster form.
#include "Cpu/Emitter.h"

namespace mlir::tle::cpu {
namespace {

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

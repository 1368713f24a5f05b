// Loops and branches, and the values that they carry.
#include "Cpu/Emitter.h"
#include "Cpu/Numbers.h"

namespace mlir::tle::cpu {

/// The registers that make up a scalar or a memref.
Regs Emitter::flatten(Value value) {
  if (!isa<MemRefType>(value.getType()))
    return {scalars[value]};
  const View &view = viewFor(value);
  Regs parts{view.base, view.data};
  parts.append(view.sizes);
  parts.append(view.strides);
  return parts;
}

void Emitter::unflatten(Value value, ArrayRef<Reg> parts) {
  auto type = dyn_cast<MemRefType>(value.getType());
  if (!type) {
    scalars[value] = parts.front();
    return;
  }
  auto preferStatic = [&](ArrayRef<int64_t> known, ArrayRef<Reg> carried) {
    Regs result;
    for (auto [constant, reg] : llvm::zip(known, carried))
      result.push_back(ShapedType::isDynamic(constant) ? reg : code.index(constant));
    return result;
  };
  if (!isStrided(type))
    throw Unsupported{current, "a memref without strides"};
  bindView(value, {type.getElementType(), parts[0], parts[1], preferStatic(type.getShape(), parts.drop_front(2)),
                   preferStatic(getStridesAndOffset(type).first, parts.take_back(type.getRank()))});
}

/// A carrier for values like `value`. One for tensors keeps them in `tile`, if that is given.
Emitter::Carrier Emitter::newCarrier(Value value, std::optional<Tile> tile) {
  if (isa<TensorType>(value.getType()))
    return {tile ? *tile : newTile(value), {}};
  SmallVector<llvm::Type *> types;
  if (auto memref = dyn_cast<MemRefType>(value.getType())) {
    types.append(2, code.getPtrTy());
    types.append(2 * memref.getRank(), code.getInt64Ty());
  } else {
    types.push_back(registerType(code, value.getType()));
  }
  return {{}, llvm::map_to_vector(types, [&](llvm::Type *type) { return code.variable(type); })};
}

SmallVector<Emitter::Carrier> Emitter::carryInitial(MutableArrayRef<OpOperand> operands) {
  SmallVector<Carrier> carriers;
  for (OpOperand &operand : operands) {
    if (isa<TensorType>(operand.get().getType())) {
      carriers.push_back(newCarrier(operand.get(), writableCopy(operand)));
    } else {
      carriers.push_back(newCarrier(operand.get()));
      assign(carriers.back(), operand.get());
    }
  }
  return carriers;
}

/// Assigns all at once: a value may read the tile of any carrier.
void Emitter::assign(ArrayRef<Carrier> carriers, ValueRange values) {
  auto leaves = llvm::map_to_vector(values, [&](Value value) { return leavesOf(value); });
  auto isStillRead = [&](size_t position) {
    for (size_t reader = position; reader < values.size(); ++reader)
      for (auto [leaf, aligned] : leaves[reader])
        if (tiles[leaf].slot == carriers[position].tile.slot)
          if (reader != position || !aligned)
            return true;
    return false;
  };

  SmallVector<std::pair<View, View>> postponed;
  for (auto [position, carrier, value] : llvm::enumerate(carriers, values)) {
    if (!isa<TensorType>(value.getType())) {
      for (auto [part, variable] : llvm::zip(flatten(value), carrier.variables))
        code.CreateStore(part, variable);
    } else if (auto tile = tiles.find(value); tile != tiles.end() && tile->second.slot == carrier.tile.slot) {
      continue;
    } else if (isStillRead(position)) {
      fill(postponed.emplace_back(newTile(value).view, carrier.tile.view).first, value);
    } else {
      fill(carrier.tile.view, value);
    }
  }
  for (auto &[staged, target] : postponed)
    staged.copyTo(code, target);
}

void Emitter::bind(ValueRange values, ArrayRef<Carrier> carriers) {
  for (auto [value, carrier] : llvm::zip(values, carriers)) {
    if (isa<TensorType>(value.getType()))
      bindTile(value, carrier.tile);
    else
      unflatten(value, llvm::map_to_vector(carrier.variables, [&](auto *variable) { return code.read(variable); }));
  }
}

void Emitter::emit(scf::ForOp op) {
  SmallVector<Carrier> carriers = carryInitial(op.getInitArgsMutable());
  Reg lower = scalars[op.getLowerBound()], upper = scalars[op.getUpperBound()], step = scalars[op.getStep()];
  Reg zero = llvm::Constant::getNullValue(step->getType());
  llvm::AllocaInst *counter = code.variable(lower);

  llvm::BasicBlock *body = code.newBlock(), *after = code.newBlock();
  code.CreateCondBr(code.CreateAnd(code.CreateICmpSLT(lower, upper), code.CreateICmpSGT(step, zero)), body, after);
  code.SetInsertPoint(body);
  // A loop over an index visits the elements of one tile, and soon ends. The kernel's own loops are over integers.
  if (!op.getInductionVar().getType().isIndex())
    returnIfStopped();
  Reg induction = scalars[op.getInductionVar()] = code.read(counter);
  bind(op.getRegionIterArgs(), carriers);
  emitBlock(*op.getBody());
  assign(carriers, op.getYieldedValues());
  code.CreateStore(code.CreateAdd(induction, step), counter);
  // Comparing the distance that is left cannot overflow, as comparing the next value would.
  code.CreateCondBr(code.CreateICmpUGT(code.CreateSub(upper, induction), step), body, after);
  code.SetInsertPoint(after);
  bind(op.getResults(), carriers);
}

void Emitter::emit(scf::WhileOp op) {
  SmallVector<Carrier> before = carryInitial(op.getInitsMutable()), after;
  ValueRange forwarded = op.getConditionOp().getArgs();
  for (auto [position, value] : llvm::enumerate(forwarded)) {
    bool passesThrough = position < before.size() && value == op.getBeforeArguments()[position];
    after.push_back(passesThrough ? before[position] : newCarrier(value));
  }

  llvm::AllocaInst *spins = beginSpins(op);
  llvm::BasicBlock *test = code.newBlock(), *body = code.newBlock(), *done = code.newBlock();
  code.CreateBr(test);
  code.SetInsertPoint(test);
  bind(op.getBeforeArguments(), before);
  emitBlock(*op.getBeforeBody());
  assign(after, forwarded);
  code.CreateCondBr(scalars[op.getConditionOp().getCondition()], body, done);

  code.SetInsertPoint(body);
  returnIfStopped();
  bind(op.getAfterArguments(), after);
  emitBlock(*op.getAfterBody());
  assign(before, op.getYieldOp().getOperands());
  if (spins)
    spin(spins);
  code.CreateBr(test);

  code.SetInsertPoint(done);
  if (spins)
    endSpins();
  bind(op.getResults(), after);
}

/// The tile of a tensor from outside that a branch yields unchanged as `result`, if nothing needs it afterwards.
/// Keeping the result there makes a conditional update as cheap as an unconditional one.
std::optional<Emitter::Tile> Emitter::inheritedTile(scf::IfOp op, unsigned result, ArrayRef<Carrier> taken) {
  for (scf::YieldOp yield : {op.elseYield(), op.thenYield()}) {
    Value value = yield.getOperand(result);
    Tile tile = tiles.lookup(value);
    if (!tile.slot || op->isAncestor(value.getParentRegion()->getParentOp()) || !plan.diesAt(value, op, true))
      continue;
    if (llvm::none_of(taken, [&](const Carrier &carrier) { return carrier.tile.slot == tile.slot; })) {
      tile.slot->until = std::max(tile.slot->until, plan.timeline.end(op));
      return tile;
    }
  }
  return std::nullopt;
}

void Emitter::emit(scf::IfOp op) {
  SmallVector<Carrier> carriers;
  for (OpResult result : op.getResults())
    carriers.push_back(newCarrier(result, inheritedTile(op, result.getResultNumber(), carriers)));
  auto emitBranch = [&](Block *block) {
    if (!block)
      return;
    emitBlock(*block);
    assign(carriers, block->getTerminator()->getOperands());
  };
  code.branch(scalars[op.getCondition()], [&] { emitBranch(op.thenBlock()); }, [&] { emitBranch(op.elseBlock()); });
  bind(op.getResults(), carriers);
}

/// A choice between memrefs; any other select is elementwise.
void Emitter::emit(arith::SelectOp op) {
  Regs parts = flatten(op.getTrueValue());
  for (auto [part, other] : llvm::zip(parts, flatten(op.getFalseValue())))
    part = code.CreateSelect(scalars[op.getCondition()], part, other);
  unflatten(op, parts);
}

} // namespace mlir::tle::cpu

// The function's arguments, the dispatch on ops, and the ops that need no other part.
#include "Cpu/Emitter.h"

#include "Cpu/Elementwise.h"
#include "Cpu/Numbers.h"

namespace mlir::tle::cpu {
namespace {

constexpr unsigned kGridRank = 3;

bool isSupported(Type type) {
  Type element = getElementTypeOrSelf(type);
  if (isa<VectorType, UnrankedTensorType, UnrankedMemRefType>(type) || !element.isIntOrIndexOrFloat())
    return false;
  return element.isIndex() || llvm::is_contained({1u, 8u, 16u, 32u, 64u}, element.getIntOrFloatBitWidth());
}

void checkTypes(Operation *op, TypeRange types) {
  for (Type type : types) {
    auto tensor = dyn_cast<TensorType>(type);
    if (!isSupported(type) || (tensor && !tensor.hasStaticShape() && !isa<tensor::ExtractSliceOp>(op))) {
      std::string reason = "the type ";
      llvm::raw_string_ostream(reason) << type;
      throw Unsupported{op, reason};
    }
  }
}

/// A slice of run-time size is only ever copied, so that every loop over a tensor has constant bounds.
void checkOperands(Operation *op) {
  for (OpOperand &operand : op->getOpOperands()) {
    bool isCopied =
        isa<bufferization::MaterializeInDestinationOp, tensor::InsertSliceOp>(op) && operand.getOperandNumber() == 0;
    if (!isCopied && isa<TensorType>(operand.get().getType()) && ShapedType::isDynamicShape(shapeOf(operand.get())))
      throw Unsupported{op, (op->getName().getStringRef() + " on a tensor of run-time size").str()};
  }
}

/// The printf conversion for a scalar of `type`, and the argument that goes with it.
std::pair<std::string, Reg> printable(CodeBuilder &code, Reg value, Type type, bool isSigned, bool hex) {
  if (hex) {
    Reg bits = code.CreateBitCast(value, code.getIntNTy(value->getType()->getScalarSizeInBits()));
    return {"0x%0" + std::to_string(2 * bytesOf(type)) + "llx", code.CreateZExt(bits, code.getInt64Ty())};
  }
  if (isa<FloatType>(type))
    return {"%f", code.CreateFPExt(widen(code, value, type), code.getDoubleTy())};
  isSigned &= !type.isInteger(1);
  return {isSigned ? "%lli" : "%llu", code.CreateIntCast(value, code.getInt64Ty(), isSigned)};
}

} // namespace

Emitter::Emitter(func::FuncOp function, llvm::Function *program, Processor processor)
    : code(program, processor), program(program), plan(function) {
  function->walk([](Operation *op) {
    checkTypes(op, op->getResultTypes());
    checkOperands(op);
    for (Region &region : op->getRegions())
      checkTypes(op, region.getArgumentTypes());
  });
  if (!function.getBody().hasOneBlock())
    throw Unsupported{function, "branches between blocks"};
  bindArguments(function);
  emitBlock(function.front());
  code.CreateRet(code.getInt32(kProgramDone));

  llvm::Constant *needs =
      llvm::ConstantStruct::getAnon({code.getInt64(scratch.size()), code.getInt64(progressed != nullptr)});
  new llvm::GlobalVariable(code.module(), needs->getType(), /*isConstant=*/true, llvm::GlobalValue::ExternalLinkage,
                           needs, kNeedsSymbol);
}

void Emitter::bindArguments(func::FuncOp function) {
  auto arguments = function.getArguments();
  auto isI32 = [](Value argument) { return argument.getType().isInteger(32); };
  if (arguments.size() < 2 * kGridRank || !llvm::all_of(arguments.take_back(2 * kGridRank), isI32))
    throw Unsupported{function, "a function whose last arguments are not three i32 grid sizes and three program ids"};

  auto field = [&](size_t offset) {
    return code.CreateConstGEP1_64(code.getInt8Ty(), program->getArg(kRequestArgument), offset);
  };
  auto load = [&](Type type, size_t offset) { return View::dense(code, type, field(offset), {}).load(code, {}); };
  for (BlockArgument argument : arguments.drop_back(2 * kGridRank)) {
    size_t offset = sizeof(Request) + argument.getArgNumber() * kArgumentBytes;
    auto memref = dyn_cast<MemRefType>(argument.getType());
    if (memref && memref.getRank() == 1)
      bindView(argument, globalAt(memref.getElementType(), code.CreateLoad(code.getPtrTy(), field(offset))));
    else if (isa<ShapedType>(argument.getType()))
      throw Unsupported{function, "an argument that is neither a scalar nor a memref of rank 1"};
    else
      scalars[argument] = load(argument.getType(), offset);
  }
  for (unsigned axis = 0; axis < kGridRank; ++axis) {
    Value size = arguments.take_back(2 * kGridRank)[axis], id = arguments.take_back(kGridRank)[axis];
    scalars[size] = gridSizes.emplace_back(load(size.getType(), offsetof(Request, grid) + axis * sizeof(int32_t)));
    scalars[id] = programIds.emplace_back(program->getArg(kFirstIdArgument + axis));
  }
}

void Emitter::emitBlock(Block &block) {
  Operation *enclosing = current;
  for (Operation &op : block.without_terminator()) {
    current = &op;
    scratch.release(plan.timeline.begin(&op));
    noteWrites(&op);
    emit(&op);
  }
  current = enclosing;
}

void Emitter::emit(Operation *op) {
  if (op->getNumResults() > 0 && isa<TensorType>(op->getResult(0).getType()) && isPointwise(op)) {
    for (Value result : op->getResults()) {
      // The tiles of the operands can be overwritten only if no other result reads them.
      if (!plan.isFused(result) && !(op->getNumResults() > 1 && result.use_empty()))
        bindTile(result, writableCopy(result, op->getNumResults() > 1 ? op->getOperands() : ValueRange()));
    }
    return;
  }
  if (isElementwise(op)) {
    for (auto [result, reg] : llvm::zip(op->getResults(), applyElementwise(code, op, scalarsOf(op->getOperands()))))
      scalars[result] = reg;
    return;
  }
  auto define = [&](Reg reg) { scalars[op->getResult(0)] = reg; };
  auto defineView = [&](const View &view) { bindView(op->getResult(0), view); };
  llvm::TypeSwitch<Operation *>(op)
      .Case<arith::ConstantOp, arith::SelectOp, cf::AssertOp, PrintOp, scf::ForOp, scf::WhileOp, scf::IfOp,
            tensor::InsertOp, tensor::InsertSliceOp, tensor::FromElementsOp, tensor::ConcatOp,
            memref::ReinterpretCastOp, memref::LoadOp, memref::StoreOp, memref::CopyOp, memref::AtomicRMWOp,
            memref::GenericAtomicRMWOp, bufferization::ToTensorOp, bufferization::MaterializeInDestinationOp,
            linalg::ReduceOp>([&](auto op) { emit(op); })
      .Case([&](linalg::LinalgOp op) {
        bool isDot = isa<linalg::MatmulOp, linalg::BatchMatmulOp>(op) && op.hasPureTensorSemantics();
        isDot ? emitDot(op) : emit(op);
      })
      .Case([&](linalg::IndexOp op) { define(iterations[op->getParentOp()][op.getDim()]); })
      .Case([&](tensor::ExtractOp op) {
        define(evaluate(op.getTensor(), {clampedPosition(op.getTensor(), op.getIndices())}));
      })
      .Case<memref::AllocOp, memref::AllocaOp>([&](auto op) { emitAllocation(op.getResult()); })
      .Case([&](memref::CastOp op) { defineView(viewFor(op.getSource())); })
      .Case([&](memref::SubViewOp op) {
        defineView(slice(viewFor(op.getSource()), op, scalarsOf(op.getMixedOffsets()), op.getDroppedDims()));
      })
      .Case([&](memref::DimOp op) {
        if (!op.getConstantIndex())
          throw Unsupported{op, "memref.dim of a run-time dimension"};
        define(viewFor(op.getSource()).sizes[*op.getConstantIndex()]);
      })
      .Case([&](memref::ExtractAlignedPointerAsIndexOp op) {
        define(code.CreatePtrToInt(viewFor(op.getSource()).base, code.getInt64Ty()));
      })
      .Case([&](FromAddressOp op) {
        Reg address = code.CreateIntToPtr(scalars[op.getAddress()], code.getPtrTy());
        defineView(globalAt(op.getType().getElementType(), address));
      })
      .Default([](Operation *op) { throw Unsupported{op, op->getName().getStringRef().str()}; });
}

void Emitter::emit(arith::ConstantOp op) {
  if (isa<IntegerAttr, FloatAttr>(op.getValue())) {
    scalars[op] = constantFor(code, op.getValue());
    return;
  }
  auto dense = dyn_cast<DenseElementsAttr>(op.getValue());
  if (!dense || !isa<TensorType>(op.getType()))
    throw Unsupported{op, "a constant that is neither a number nor a dense tensor"};
  Type element = dense.getElementType();
  SmallVector<llvm::Constant *> elements;
  for (Attribute attribute : dense.getValues<Attribute>()) {
    llvm::Constant *number = constantFor(code, cast<TypedAttr>(attribute));
    elements.push_back(element.isInteger(1) ? code.getInt8(number->isOneValue()) : number);
  }
  auto *type = llvm::ArrayType::get(memoryType(code, element), elements.size());
  auto *global = new llvm::GlobalVariable(code.module(), type, /*isConstant=*/true, llvm::GlobalValue::PrivateLinkage,
                                          llvm::ConstantArray::get(type, elements));
  bindTile(op, {View::dense(code, element, global, shapeOf(op))});
}

void Emitter::emit(cf::AssertOp op) {
  auto kind = op->getAttrOfType<StringAttr>("tle.kind");
  int32_t site = addSite(kind ? kind.getValue() : "assert", op.getMsg(), op.getLoc());
  code.returnIf(code.CreateNot(scalars[op.getArg()]), site);
}

void Emitter::emit(PrintOp op) {
  auto *signature = llvm::FunctionType::get(code.getInt32Ty(), {code.getPtrTy()}, /*isVarArg=*/true);
  llvm::FunctionCallee printf = code.module().getOrInsertFunction("printf", signature);
  Reg prefix = code.CreateGlobalString(op.getPrefix());
  auto print = [&](const Twine &format, ArrayRef<Reg> rest) {
    Regs arguments{code.CreateGlobalString(("pid (%u, %u, %u)" + format + "\n").str())};
    arguments.append(programIds);
    llvm::append_range(arguments, rest);
    code.CreateCall(printf, arguments);
  };

  if (op.getValues().empty())
    print("%s", prefix);
  for (unsigned number = 0; number < op.getValues().size(); ++number) {
    Value value = op.getValues()[number];
    bool isTensor = isa<TensorType>(value.getType());
    ArrayRef<int64_t> shape = isTensor ? shapeOf(value) : ArrayRef<int64_t>();
    std::string index = llvm::join(
        llvm::map_range(shape, [](int64_t size) { return "%" + std::to_string(std::to_string(size).size()) + "llu"; }),
        ", ");
    std::string label = op.getValues().size() > 1 ? "(operand " + std::to_string(number) + ") " : "";
    code.forEachPosition(code.indices(shape), [&](Regs position) {
      auto [conversion, argument] = printable(code, isTensor ? evaluate(value, {position}) : scalars[value],
                                              getElementTypeOrSelf(value), op.getIsSigned()[number], op.getHex());
      position.append({prefix, argument});
      print(" idx (" + index + ")%s" + label + conversion, position);
    });
  }
  code.call("fflush", code.getInt32Ty(), {llvm::ConstantPointerNull::get(code.getPtrTy())});
}

int32_t Emitter::addSite(StringRef kind, StringRef message, Location location) {
  sites.push_back({kind.str(), message.str(), location});
  return sites.size() - 1;
}

Regs Emitter::scalarsOf(ValueRange values) {
  return llvm::map_to_vector<4>(values, [&](Value value) { return scalars.lookup(value); });
}

Regs Emitter::scalarsOf(ArrayRef<OpFoldResult> values) {
  return llvm::map_to_vector<4>(values, [&](OpFoldResult value) {
    std::optional<int64_t> constant = getConstantIntValue(value);
    return constant ? code.index(*constant) : scalars.lookup(cast<Value>(value));
  });
}

} // namespace mlir::tle::cpu

#include "Analysis/Timeline.h"
#include "Conversion/Passes.h"

namespace mlir::tle {

#define GEN_PASS_DEF_TLETOLINALG
#include "Conversion/Passes.h.inc"

namespace {

/// Whether `op` is done with its tensor operands once it has run. The results of any other op may share their storage.
bool consumes(Operation *op) {
  // The Ascend compiler folds these into their users.
  if (isa<linalg::TransposeOp, linalg::BroadcastOp, arith::SelectOp, arith::BitcastOp>(op))
    return false;
  return op->hasTrait<OpTrait::Elementwise>() || isa<linalg::LinalgOp>(op) ||
         op->getName().getStringRef() == "hivm.hir.vor";
}

/// Whether the buffer may be written while the tensor, or one that may share its storage, is needed.
bool needsSnapshot(ToTensorOp op, const Timeline &timeline) {
  Moment from = timeline.end(op), until = from;
  llvm::SetVector<Value> aliases;
  aliases.insert(op.getResult());
  for (size_t next = 0; next < aliases.size(); ++next) {
    Value alias = aliases[next];
    for (Operation *user : alias.getUsers()) {
      until = std::max(until, timeline.neededUntil(alias, user));
      if (consumes(user))
        continue;
      Operation *carrier = user->hasTrait<OpTrait::IsTerminator>() ? user->getParentOp() : user;
      if (isa<LoopLikeOpInterface>(carrier)) {
        from = std::min(from, timeline.begin(carrier));
        until = std::max(until, timeline.end(carrier));
      }
      for (Value result : carrier->getResults())
        if (isa<TensorType>(result.getType()))
          aliases.insert(result);
    }
  }
  return timeline.mayWrite(op.getBuffer(), from, until);
}

/// Whether `op` is the last to use its buffer and the only one to take its value, so the tensor may take it over.
bool isLastUse(ToTensorOp op, const Timeline &timeline) {
  auto alloc = op.getBuffer().getDefiningOp<AllocOp>();
  return alloc && llvm::all_of(usersThroughViews(alloc), [&](Operation *user) {
           if (isa<ToTensorOp>(user))
             return user == op && !Timeline::repeater(alloc, op);
           return timeline.end(user) < timeline.begin(op);
         });
}

bool hasHazard(Operation *op, const Timeline &timeline) {
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case([&](ToTensorOp op) { return needsSnapshot(op, timeline); })
      .Case([](CopyOp op) { return mayOverlap(op.getSource(), op.getTarget()); })
      .Default(false);
}

Value clamp(OpBuilder &builder, Location loc, Value value, Value upper) {
  Value zero = builder.create<arith::ConstantIndexOp>(loc, 0);
  return builder.createOrFold<arith::MaxSIOp>(loc, builder.createOrFold<arith::MinSIOp>(loc, value, upper), zero);
}

/// The box of `memref` from index 0 up to `extents`; all of it if there are none.
Value box(OpBuilder &builder, Location loc, Value memref, ArrayRef<OpFoldResult> extents) {
  if (extents.empty())
    return memref;
  SmallVector<OpFoldResult> zeros(extents.size(), builder.getIndexAttr(0));
  SmallVector<OpFoldResult> ones(extents.size(), builder.getIndexAttr(1));
  return builder.createOrFold<memref::SubViewOp>(loc, memref, zeros, extents, ones);
}

Value duplicate(OpBuilder &builder, Location loc, Value buffer) {
  auto type = cast<MemRefType>(buffer.getType());
  Value copy = builder.create<memref::AllocOp>(loc, MemRefType(MemRefType::Builder(type).setLayout({})));
  builder.create<memref::CopyOp>(loc, buffer, copy);
  return copy;
}

/// Without `writable`, bufferization never lets an op on the tensor write to the buffer.
Value readInPlace(OpBuilder &builder, Location loc, Value buffer) {
  return builder.create<bufferization::ToTensorOp>(loc, buffer, /*restrict=*/true, /*writable=*/false);
}

void write(OpBuilder &builder, Location loc, Value tensor, Value buffer) {
  builder.create<bufferization::MaterializeInDestinationOp>(loc, TypeRange(), tensor, buffer, /*restrict=*/false,
                                                            /*writable=*/true);
}

/// What the patterns need to know beyond their op.
struct Plan {
  /// The ops that cannot work on their buffers directly, because something they read may be overwritten too early.
  DenseSet<Operation *> hazards;
  DenseSet<Operation *> lastUses;
};

template <typename Op>
struct Lowering : OpConversionPattern<Op> {
  Lowering(MLIRContext *context, const Plan &plan) : OpConversionPattern<Op>(context), plan(plan) {}
  const Plan &plan;
};

struct LowerAlloc : Lowering<AllocOp> {
  using Lowering::Lowering;

  LogicalResult matchAndRewrite(AllocOp op, OpAdaptor, ConversionPatternRewriter &rewriter) const override {
    rewriter.replaceOpWithNewOp<memref::AllocOp>(op, op.getType());
    return success();
  }
};

struct LowerSubview : Lowering<SubviewOp> {
  using Lowering::Lowering;

  LogicalResult matchAndRewrite(SubviewOp op, OpAdaptor adaptor, ConversionPatternRewriter &rewriter) const override {
    SmallVector<OpFoldResult> offsets;
    for (auto [dim, offset] : llvm::enumerate(adaptor.getOffsets())) {
      Value last = rewriter.create<arith::ConstantIndexOp>(op.getLoc(), op.getMaxOffset(dim));
      offsets.push_back(clamp(rewriter, op.getLoc(), offset, last));
    }
    rewriter.replaceOpWithNewOp<memref::SubViewOp>(op, op.getType(), adaptor.getSource(), offsets,
                                                   getAsIndexOpFoldResult(getContext(), op.getSizes()),
                                                   getAsIndexOpFoldResult(getContext(), op.getStrides()));
    return success();
  }
};

struct LowerCopy : Lowering<CopyOp> {
  using Lowering::Lowering;

  LogicalResult matchAndRewrite(CopyOp op, OpAdaptor adaptor, ConversionPatternRewriter &rewriter) const override {
    Location loc = op.getLoc();
    Value source = adaptor.getSource(), target = adaptor.getTarget();
    SmallVector<OpFoldResult> extents;
    for (auto [dim, extent] : llvm::enumerate(adaptor.getExtents())) {
      Value size = rewriter.createOrFold<arith::MinSIOp>(loc, rewriter.createOrFold<memref::DimOp>(loc, source, dim),
                                                         rewriter.createOrFold<memref::DimOp>(loc, target, dim));
      extents.push_back(getAsOpFoldResult(clamp(rewriter, loc, extent, size)));
    }
    if (plan.hazards.contains(op))
      source = duplicate(rewriter, loc, source);
    source = box(rewriter, loc, source, extents);
    target = box(rewriter, loc, target, extents);
    rewriter.create<memref::CopyOp>(loc, source, target)->setDiscardableAttrs(op->getDiscardableAttrDictionary());
    rewriter.eraseOp(op);
    return success();
  }
};

struct LowerToTensor : Lowering<ToTensorOp> {
  using Lowering::Lowering;

  LogicalResult matchAndRewrite(ToTensorOp op, OpAdaptor adaptor, ConversionPatternRewriter &rewriter) const override {
    bool snapshot = plan.hazards.contains(op);
    Value buffer = snapshot ? duplicate(rewriter, op.getLoc(), adaptor.getBuffer()) : adaptor.getBuffer();
    rewriter.replaceOpWithNewOp<bufferization::ToTensorOp>(op, buffer, /*restrict=*/true,
                                                           /*writable=*/snapshot || plan.lastUses.contains(op));
    return success();
  }
};

struct LowerWrite : Lowering<WriteOp> {
  using Lowering::Lowering;

  LogicalResult matchAndRewrite(WriteOp op, OpAdaptor adaptor, ConversionPatternRewriter &rewriter) const override {
    write(rewriter, op.getLoc(), adaptor.getValue(), adaptor.getBuffer());
    rewriter.eraseOp(op);
    return success();
  }
};

template <typename Op, typename FloatOp, typename SignedOp, typename UnsignedOp = SignedOp>
struct LowerBinary : Lowering<Op> {
  using Lowering<Op>::Lowering;

  LogicalResult matchAndRewrite(Op op, typename Op::Adaptor adaptor,
                                ConversionPatternRewriter &rewriter) const override {
    Location loc = op.getLoc();
    Value lhs = readInPlace(rewriter, loc, adaptor.getLhs()), rhs = readInPlace(rewriter, loc, adaptor.getRhs());
    Value result;
    if (isa<FloatType>(getElementTypeOrSelf(lhs)))
      result = rewriter.create<FloatOp>(loc, lhs, rhs);
    else if (op.getIsUnsigned())
      result = rewriter.create<UnsignedOp>(loc, lhs, rhs);
    else
      result = rewriter.create<SignedOp>(loc, lhs, rhs);
    write(rewriter, loc, result, adaptor.getOut());
    rewriter.eraseOp(op);
    return success();
  }
};

using LowerAdd = LowerBinary<AddOp, arith::AddFOp, arith::AddIOp>;
using LowerSub = LowerBinary<SubOp, arith::SubFOp, arith::SubIOp>;
using LowerMul = LowerBinary<MulOp, arith::MulFOp, arith::MulIOp>;
using LowerDiv = LowerBinary<DivOp, arith::DivFOp, arith::DivSIOp, arith::DivUIOp>;
using LowerMax = LowerBinary<MaxOp, arith::MaxNumFOp, arith::MaxSIOp, arith::MaxUIOp>;
using LowerMin = LowerBinary<MinOp, arith::MinNumFOp, arith::MinSIOp, arith::MinUIOp>;

struct TleToLinalgPass : impl::TleToLinalgBase<TleToLinalgPass> {
  void runOnOperation() override {
    Plan plan;
    Timeline timeline(getOperation());
    getOperation().walk([&](Operation *op) {
      if (hasHazard(op, timeline))
        plan.hazards.insert(op);
      if (auto toTensor = dyn_cast<ToTensorOp>(op); toTensor && isLastUse(toTensor, timeline))
        plan.lastUses.insert(op);
    });

    ConversionTarget target(getContext());
    target.addIllegalDialect<TleDialect>();
    target.addLegalOp<FromAddressOp, PrintOp>();
    target.markUnknownOpDynamicallyLegal([](Operation *) { return true; });

    RewritePatternSet patterns(&getContext());
    patterns.add<LowerAlloc, LowerSubview, LowerCopy, LowerToTensor, LowerWrite, LowerAdd, LowerSub, LowerMul, LowerDiv,
                 LowerMax, LowerMin>(&getContext(), plan);
    if (failed(applyPartialConversion(getOperation(), target, std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tle

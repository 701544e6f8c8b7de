/* The numbers of SPIR-V that the printer uses, under the names that Khronos's headers give them. */
#pragma once

/* clang-format off */
enum { SpvMagicNumber = 0x07230203 };
enum {
    SpvOpExtension = 10, SpvOpExtInstImport = 11, SpvOpExtInst = 12, SpvOpMemoryModel = 14,
    SpvOpEntryPoint = 15, SpvOpExecutionMode = 16, SpvOpCapability = 17, SpvOpTypeVoid = 19,
    SpvOpTypeBool = 20, SpvOpTypeInt = 21, SpvOpTypeFloat = 22, SpvOpTypeVector = 23, SpvOpTypeArray = 28,
    SpvOpTypeStruct = 30, SpvOpTypePointer = 32, SpvOpTypeFunction = 33, SpvOpConstantTrue = 41,
    SpvOpConstantFalse = 42, SpvOpConstant = 43, SpvOpConstantComposite = 44, SpvOpFunction = 54,
    SpvOpFunctionEnd = 56, SpvOpVariable = 59, SpvOpLoad = 61, SpvOpStore = 62, SpvOpAccessChain = 65,
    SpvOpDecorate = 71, SpvOpMemberDecorate = 72, SpvOpCompositeConstruct = 80, SpvOpCompositeExtract = 81,
    SpvOpConvertFToU = 109, SpvOpConvertFToS = 110, SpvOpConvertSToF = 111,
    SpvOpConvertUToF = 112, SpvOpUConvert = 113, SpvOpSConvert = 114, SpvOpFConvert = 115,
    SpvOpConvertUToPtr = 120, SpvOpBitcast = 124, SpvOpFNegate = 127, SpvOpIAdd = 128, SpvOpFAdd = 129,
    SpvOpISub = 130, SpvOpFSub = 131, SpvOpIMul = 132, SpvOpFMul = 133, SpvOpUDiv = 134, SpvOpSDiv = 135,
    SpvOpFDiv = 136, SpvOpUMod = 137, SpvOpUMulExtended = 151, SpvOpLogicalNotEqual = 165,
    SpvOpLogicalOr = 166, SpvOpLogicalAnd = 167, SpvOpSelect = 169, SpvOpIEqual = 170, SpvOpULessThan = 176,
    SpvOpSLessThan = 177, SpvOpFOrdEqual = 180, SpvOpFOrdLessThan = 184, SpvOpFOrdLessThanEqual = 188,
    SpvOpShiftRightLogical = 194, SpvOpShiftRightArithmetic = 195, SpvOpShiftLeftLogical = 196,
    SpvOpBitwiseOr = 197, SpvOpBitwiseXor = 198, SpvOpBitwiseAnd = 199, SpvOpControlBarrier = 224,
    SpvOpAtomicCompareExchange = 230,
    SpvOpAtomicIAdd = 234, SpvOpAtomicAnd = 240, SpvOpAtomicOr = 241, SpvOpPhi = 245, SpvOpLoopMerge = 246,
    SpvOpSelectionMerge = 247, SpvOpLabel = 248, SpvOpBranch = 249, SpvOpBranchConditional = 250,
    SpvOpReturn = 253, SpvOpGroupNonUniformShuffle = 345, SpvOpTypeCooperativeMatrixKHR = 4456,
    SpvOpCooperativeMatrixLoadKHR = 4457, SpvOpCooperativeMatrixStoreKHR = 4458,
    SpvOpCooperativeMatrixMulAddKHR = 4459,
};
enum {
    SpvCapabilityShader = 1, SpvCapabilityFloat16 = 9, SpvCapabilityFloat64 = 10, SpvCapabilityInt64 = 11,
    SpvCapabilityInt16 = 22, SpvCapabilityInt8 = 39, SpvCapabilityGroupNonUniform = 61,
    SpvCapabilityGroupNonUniformShuffle = 65, SpvCapabilityWorkgroupMemoryExplicitLayoutKHR = 4428,
    SpvCapabilityWorkgroupMemoryExplicitLayout8BitAccessKHR = 4429,
    SpvCapabilityWorkgroupMemoryExplicitLayout16BitAccessKHR = 4430,
    SpvCapabilityStorageBuffer16BitAccess = 4433, SpvCapabilityStorageBuffer8BitAccess = 4448,
    SpvCapabilityDenormPreserve = 4464, SpvCapabilitySignedZeroInfNanPreserve = 4466,
    SpvCapabilityRoundingModeRTE = 4467, SpvCapabilityBFloat16TypeKHR = 5116,
    SpvCapabilityBFloat16CooperativeMatrixKHR = 5118, SpvCapabilityVulkanMemoryModel = 5345,
    SpvCapabilityPhysicalStorageBufferAddresses = 5347, SpvCapabilityCooperativeMatrixKHR = 6022,
};
enum { SpvAddressingModelPhysicalStorageBuffer64 = 5348 };
enum { SpvMemoryModelGLSL450 = 1, SpvMemoryModelVulkan = 3 };
enum { SpvExecutionModelGLCompute = 5 };
enum {
    SpvExecutionModeLocalSize = 17, SpvExecutionModeDenormPreserve = 4459,
    SpvExecutionModeSignedZeroInfNanPreserve = 4461, SpvExecutionModeRoundingModeRTE = 4462,
};
enum { SpvFPEncodingBFloat16KHR = 0 };
enum {
    SpvStorageClassInput = 1, SpvStorageClassUniform = 2, SpvStorageClassWorkgroup = 4,
    SpvStorageClassPushConstant = 9, SpvStorageClassPhysicalStorageBuffer = 5349,
};
enum {
    SpvDecorationBlock = 2, SpvDecorationArrayStride = 6, SpvDecorationBuiltIn = 11,
    SpvDecorationAliased = 20, SpvDecorationBinding = 33, SpvDecorationDescriptorSet = 34,
    SpvDecorationOffset = 35, SpvDecorationNoContraction = 42,
};
enum {
    SpvBuiltInNumWorkgroups = 24, SpvBuiltInWorkgroupId = 26, SpvBuiltInLocalInvocationIndex = 29,
    SpvBuiltInSubgroupId = 40, SpvBuiltInSubgroupLocalInvocationId = 41,
};
enum { SpvScopeDevice = 1, SpvScopeWorkgroup = 2, SpvScopeSubgroup = 3, SpvScopeQueueFamily = 5 };
enum {
    SpvMemorySemanticsAcquireReleaseMask = 8, SpvMemorySemanticsUniformMemoryMask = 64,
    SpvMemorySemanticsWorkgroupMemoryMask = 256, SpvMemorySemanticsMakeAvailableMask = 8192,
    SpvMemorySemanticsMakeVisibleMask = 16384,
};
enum {
    SpvMemoryAccessVolatileMask = 1, SpvMemoryAccessAlignedMask = 2,
    SpvMemoryAccessNonPrivatePointerMask = 32,
};
enum { SpvLoopControlDontUnrollMask = 2 };
enum {
    SpvCooperativeMatrixOperandsMatrixASignedComponentsKHRMask = 1,
    SpvCooperativeMatrixOperandsMatrixBSignedComponentsKHRMask = 2,
    SpvCooperativeMatrixOperandsMatrixCSignedComponentsKHRMask = 4,
    SpvCooperativeMatrixOperandsMatrixResultSignedComponentsKHRMask = 8,
};
enum {
    GLSLstd450RoundEven = 2, GLSLstd450Trunc = 3, GLSLstd450FAbs = 4, GLSLstd450Floor = 8, GLSLstd450Ceil = 9,
    GLSLstd450Exp2 = 29, GLSLstd450Log2 = 30, GLSLstd450Sqrt = 31, GLSLstd450Fma = 50,
};
/* clang-format on */

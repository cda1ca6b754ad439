//! What PyTorch's operators and libraries mean for a NaN or an infinity.

use gtrace_format::model::HostFrame;

use super::causes::Manner;

/// The operators that only fill, pick or rearrange elements, without `aten::` and any last underscore.
const MOVING: &str = "_cat _chunk_cat _foreach_copy _index_put_impl _unsafe_index _unsafe_masked_index cat channel_shuffle \
    col2im constant_pad_nd embedding fill flip gather im2col index index_copy index_fill index_put index_select \
    masked_fill masked_scatter masked_select pixel_shuffle put reflection_pad1d reflection_pad2d repeat_interleave \
    replication_pad1d replication_pad2d roll scatter split_with_sizes_copy stack take tril triu where";

/// How the names of the backward nodes start that make NaNs on purpose, and replace them before they return.
const SELF_MASKING: &str = "Atan2Backward DistBackward EuclideanDistBackward LinalgVectorNormBackward NormBackward \
    PowBackward1 PowBackward2 RenormBackward SgnBackward StdBackward StdMeanBackward XlogyBackward";

/// The operators that read all of each input and write all of each output, without `aten::` and any last underscore.
const WHOLE: &str = "_fused_adam _fused_adamw _fused_sgd _log_softmax _log_softmax_backward_data _scaled_mm _softmax \
    _softmax_backward_data abs add addcdiv addcmul addmm addmv all amax amin any arange argmax argmin baddbmm bernoulli bitwise_and \
    bitwise_not bitwise_or bitwise_xor bmm cat ceil clamp clamp_max clamp_min copy cos cudnn_convolution cumprod cumsum \
    div dot elu eq erf exp fill floor ge gelu gelu_backward gt hardtanh le leaky_relu lerp linalg_vector_norm log log1p \
    logical_and logical_not logical_or lt max maximum mean min minimum mm mse_loss mul native_dropout \
    native_dropout_backward native_layer_norm ne neg normal pow prod random reciprocal relu remainder round rsqrt \
    sigmoid sigmoid_backward sign silu silu_backward sin sort sqrt std sub sum tanh tanh_backward threshold_backward \
    topk uniform var zero";

/// Whether an operation, as a launch names it, reads every element of its inputs and writes every element of its outputs.
pub fn touches_whole_tensors(operation: &str) -> bool {
    let operator = operation.split(' ').next().and_then(|operator| operator.strip_prefix("aten::"));
    let name = operator.map(|operator| operator.trim_start_matches("_foreach_").trim_end_matches('_'));
    WHOLE.split_whitespace().any(|whole| Some(whole) == name)
}

/// How one of PyTorch's own operators treats the values that it writes, within an enclosing operator or backward node.
pub fn manner_of(operator: &str, enclosing: &str) -> Manner {
    match operator.trim_start_matches("aten::").trim_end_matches('_') {
        // A NaN that is not replaced after all is an event where it is next computed with.
        _ if SELF_MASKING.split_whitespace().any(|node| enclosing.starts_with(node)) => Manner::Moves,
        "_softmax" if enclosing.ends_with("_safe_softmax") || enclosing.contains("attention") => Manner::Moves,
        "copy" => Manner::Converts,
        // These report a failure in a result of their own, and callers then try again with other inputs.
        name if name.starts_with("linalg_") && name.ends_with("_ex") => Manner::Moves,
        name if MOVING.split_whitespace().any(|moving| moving == name) => Manner::Moves,
        _ => Manner::Computes,
    }
}

/// Whether a kernel maps elements to elements, and so reads nothing that is not among its operator's arguments.
pub fn only_writes_results(kernel: &str) -> bool {
    ["::elementwise_kernel<", "::vectorized_elementwise_kernel<", "::unrolled_elementwise_kernel<"]
        .iter()
        .any(|name| kernel.contains(name))
}

/// Whether an operator is the one with which a gradient scaler looks for overflows, those of other ranks included.
pub fn unscales(operator: &str) -> bool {
    operator == "aten::_amp_foreach_non_finite_check_and_unscale_"
}

/// Whether a frame belongs to a gradient scaler, which tries ever larger scales until the backward pass overflows.
pub fn is_gradient_scaler(frame: &HostFrame) -> bool {
    ["grad_scaler.py", "fp16/loss_scaler.py"].iter().any(|name| frame.file.ends_with(name))
}

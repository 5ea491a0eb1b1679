"""The ops whose real lowerings are right for complex numbers too."""

from pyxc.lower.aten import schemas
from pyxc.lower.aten.registry import holds_for_complex

_ARITHMETIC = """
    neg reciprocal add.Tensor sub.Tensor rsub.Tensor mul.Tensor div.Tensor div.Tensor_mode addcmul
    addcdiv lerp.Tensor eq.Tensor ne.Tensor isnan logical_and logical_or logical_xor logical_not
    where.self masked_fill.Tensor _assert_async _assert_async.msg
"""
_CREATION = """
    fill.Tensor copy zero zeros zeros_like new_zeros empty.memory_format empty_strided
    empty_permuted empty_like new_empty new_empty_strided ones ones_like new_ones full full_like
    new_full scalar_tensor clone _to_copy eye eye.m
"""
_MOVEMENT = """
    view _unsafe_view unsqueeze squeeze squeeze.dim squeeze.dims alias detach expand permute
    transpose.int t slice.Tensor narrow_copy select.int split.Tensor split_with_sizes unbind.int
    diagonal diagonal_scatter slice_scatter select_scatter as_strided unfold unfold_backward repeat
    roll cat flip constant_pad_nd tril triu im2col col2im pixel_shuffle pixel_unshuffle
    channel_shuffle native_channel_shuffle nonzero_static as_strided_scatter
    reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d
    replication_pad3d reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward
    replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward
"""
_INDEXING = """
    embedding index_select gather scatter.src scatter_add index.Tensor _unsafe_index.Tensor
    index_put _index_put_impl index_add index_copy index_fill.int_Tensor take put masked_scatter
    masked_scatter_backward scatter.reduce
"""
_REDUCTIONS = """
    sum sum.dim_IntList mean mean.dim prod prod.dim_int count_nonzero count_nonzero.dim_IntList
    trace any any.dim any.dims all all.dim all.dims cumsum var.correction std.correction
    var_mean.correction std_mean.correction linalg_vector_norm norm.Scalar norm.ScalarOpt_dtype
    norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype linalg__powsum renorm
"""
_PRODUCTS = "mm bmm mv dot vdot addmm baddbmm addmv addbmm addr linear linalg_cross"
_LINEAR_ALGEBRA = """
    linalg_lu_factor_ex linalg_lu lu_unpack linalg_lu_solve _linalg_solve_ex linalg_inv_ex
    _linalg_det _linalg_slogdet linalg_solve_triangular triangular_solve linalg_cholesky_ex
    cholesky_solve _cholesky_solve_helper cholesky_inverse geqrf linalg_qr ormqr
    linalg_householder_product _linalg_eigh _linalg_svd linalg_pinv.atol_rtol_tensor linalg_lstsq
    linalg_matrix_exp
"""

for _names in (
    _ARITHMETIC,
    _CREATION,
    _MOVEMENT,
    _INDEXING,
    _REDUCTIONS,
    _PRODUCTS,
    _LINEAR_ALGEBRA,
):
    holds_for_complex(*(schemas.overload_named(f"aten.{name}") for name in _names.split()))

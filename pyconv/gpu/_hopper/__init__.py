"""Dense and grouped layers in half precision on NVIDIA's Hopper: the solver "tma".

windows       a strided filter's taps as further channels
copies        of tensors that have no boxes
boxes         how tensors are cut into boxes for the tensor memory accelerator
shape         the sizes of a block's pipeline, and whether they fit the chip
schedule      which tiles a block of gemm makes, and which taps go into each
cost          an estimate of a config's time, by which choice ranks the likely ones
pipeline      a block: one warp loads boxes, and teams of four multiply them
gemm          forward and backward-data, and gemm_weights, on that pipeline
gluon         all that these use of Gluon, the lower-level language that comes with Triton

Gluon is experimental, so from `pipeline` on these are imported only if the chip `has_tma`.
"""

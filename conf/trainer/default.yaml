# The loop's settings, on the best device there is.
_target_: visionrig.training.Trainer
epochs: auto  # the fewest that give min_epochs and min_steps, unless max_steps sets the length
max_steps: null  # with epochs too, whichever ends first
min_epochs: 10
min_steps: null
accumulate: 1  # batches in a step
clip_norm: null
ema: null  # a decay such as 0.999; the average is then what is scored and kept
progressive_sizes: null  # train at each in turn: fractions of image_size, or short sides in pixels
patience: null  # stop after this many validations without a better score
validate_every: 1  # epochs; auto validates about four times
log_every: 50  # steps
checkpoint_every: null  # steps, beside the checkpoints at each validation and every few minutes
checkpoint_minutes: 5
device: auto  # cpu, cuda, cuda:N or mps
devices: 1  # ranks on this machine
threads: auto  # for each rank; auto is its share of the cores, within OMP_NUM_THREADS
precision: auto  # fp32, bf16 or fp16; auto is bf16 where the hardware has it
channels_last: true
compile: false  # true, or a mode of torch.compile: reduce-overhead and max-autotune use CUDA graphs
deterministic: true  # false lets cuDNN search for its quickest kernels

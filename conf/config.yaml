# Later entries win: the command line, then the experiment, then the dataset's choices, then the task's.
defaults:
  - _self_
  - aug: none
  - model: convnet
  - norm: auto
  - split: auto
  - loader: auto
  - loss: auto
  - metrics: none
  - callbacks: none
  - logger: tensorboard
  - optimizer: sgd
  - schedule: onecycle
  - trainer: default
  - task: classification
  - dataset: fashion_mini
  - experiment: null
  - launcher: null
  - search: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
name: null  # the run or sweep goes to outputs/NAME; without one, to a new folder named by time
data_dir: ${oc.env:VISION_DATA,${visionrig.default_data_dir:}}
init_from: null  # an earlier run's folder, whose weights this run starts from
on_change: stop  # or retrain, keep: what a repeated command does with work whose code or data has changed

# auto: what the pretrained weights expect, or else what suits the data.
image_size: auto  # a side, or [height, width]
tile_scale: auto  # at which large images are cut into tiles of image_size; null never cuts them
channels: auto  # 1 or 3, or the number of bands
interpolation: auto  # nearest, bilinear, bicubic, lanczos or hamming
crop_fraction: auto  # of the resized image, that evaluation keeps

dataset:
  download: true
  classes: null  # keep only these, numbered in this order
  max_per_class: null  # training images
  max_images: null
  exclude: null  # a file that lists images to leave out of training, such as that of `visionrig audit`
  value_range: auto  # of deep images: from the training images; [black, white]; or null for 8 bits
  bands: null  # the numbers of those to use, from 1

split:
  copies: separate  # no scored image has a copy in training; keep takes the set as it is
  group_by: null  # a regular expression, whose match in a path names a group that stays in one part

task:
  monitor: null  # the task's own; any task can also monitor one of `metrics`

sets: {}  # further datasets by name, for the tasks that take them

aug:
  size: null  # the option's own image_size, if it has one
  train: {}
  eval: {}
  after_norm: {}  # training steps that follow the conversion to float and the normalisation
  views: {}  # other views of the same image by name, each with the three sections above

hydra:
  output_subdir: null
  job:
    name: train
    chdir: false
  run:
    dir: outputs/${visionrig.folder_name:${name}}
  sweep:
    dir: outputs/${visionrig.folder_name:${name}}
    subdir: .  # each job names its own folder, after its config
  help:
    app_name: visionrig train
    template: |
      Train one run, or with -m a sweep: visionrig train [-m] [GROUP=OPTION] [KEY=VALUE]...
      `visionrig list` describes the options, and --hydra-help lists Hydra's own flags.

      $APP_CONFIG_GROUPS
      The settings, as the given overrides leave them:

      $CONFIG

# `make docs` builds this. The theme is our own, because the site must work from file:// and ask no host for anything.
site_name: danlu
site_dir: build/manual
use_directory_urls: false
strict: true
theme:
  name: null
  custom_dir: tools/manual/theme
plugins: []
hooks: [tools/manual/hooks.py]
watch: [README.md, README.zh-CN.md]
markdown_extensions:
  - codehilite: {guess_lang: false}
  - attr_list
  - toc: {slugify: !!python/name:markdown.extensions.toc.slugify_unicode ""}
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Home: index.md
      - first-hour.md
      - from-pytorch.md
      - from-gluon.md
      - from-keras.md
      - examples.md
  - 中文:
      - 首页: index.zh-CN.md
      - first-hour.zh-CN.md
  - Basics:
      - tensors.md
      - networks.md
      - data.md
      - saving.md
      - training.md
  - Vision:
      - Images: vision.md
      - Models and weights: models.md
      - detection.md
  - Speed and scale:
      - graphs.md
      - autobatch.md
      - performance.md
      - threads.md
      - cuda.md
      - Many processes: distributed.md
  - In and out:
      - onnx.md
      - Compression: compress.md
      - serving.md
      - caffe.md
  - Reference:
      - reference.md
      - commands.md
      - Compatibility: compatibility.md
      - stability.md
      - Platforms: platforms.md
      - limits.md
  - Inside:
      - architecture.md
      - Adding an operator: extending.md
      - safety.md

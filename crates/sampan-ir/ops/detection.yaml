# The post-processing of object detectors. A box is `[left, top, right, bottom]`. Boxes of several
# images are concatenated, and a vector such as `boxes_num` gives the count for each image.

- op: multiclass_nms
  doc: >-
    Drops boxes that overlap a better one of their class. `bboxes` is `[batch, boxes, 4]` and `scores`
    is `[batch, classes, boxes]` or, with `rois_num`, they are `[boxes, classes, 4]` and `[boxes,
    classes]`. Each row of `out` is a class, a score and a box.
  args: >-
    Tensor bboxes, Tensor scores, float score_threshold, int nms_top_k, int keep_top_k,
    float nms_threshold = 0.3, bool normalized = true, float nms_eta = 1.0, int background_label = -1,
    Tensor? rois_num
  results: out, index, nms_rois_num
  accepts: float
  traits: [float32_compute, compute_intensive]
  shape: multiclass_nms
  kernel: multiclass_nms

- op: matrix_nms
  doc: >-
    Like `multiclass_nms`, but it lowers each score by the box's overlap with better ones, and keeps
    those above `post_threshold`. The rows are in order of score.
  args: >-
    Tensor bboxes, Tensor scores, float score_threshold, float post_threshold, int nms_top_k,
    int keep_top_k, bool use_gaussian = false, float gaussian_sigma = 2.0, int background_label = 0,
    bool normalized = true
  results: out, index, rois_num
  accepts: float
  traits: [float32_compute, compute_intensive]
  shape: matrix_nms
  kernel: matrix_nms

- op: nms
  doc: The indices of the `boxes` that overlap no earlier kept one by more than `iou_threshold`.
  args: Tensor boxes, float iou_threshold = 0.3
  accepts: float
  compose: nms

- op: roi_align
  doc: >-
    Divides each box into bins, and averages bilinear samples in each. Unless `sampling_ratio` is
    positive, a bin has about one sample for each pixel. `output_size` has a height and a width.
  args: >-
    Tensor x, Tensor boxes, Tensor? boxes_num, int[] output_size, float spatial_scale = 1.0,
    int sampling_ratio = -1, bool aligned = true
  accepts: float
  compose: roi_align

- op: align_regions
  doc: The form of `roi_align` that has a kernel, on channels-last images and with each box's image index.
  args: >-
    Tensor x, Tensor boxes, Tensor images, int[] output_size, float spatial_scale = 1.0,
    int sampling_ratio = -1, bool aligned = true
  accepts: float
  traits: [float32_compute, compute_intensive]
  shape: align_regions
  validate: validate_ids(images, x)
  kernel: align_regions

- op: roi_pool
  doc: Rounds each box to pixels, divides it into bins, and takes the maximum of each.
  args: Tensor x, Tensor boxes, Tensor? boxes_num, int[] output_size, float spatial_scale = 1.0
  accepts: float
  compose: roi_pool

- op: psroi_pool
  doc: Averages the bins of each box. Each bin reads its own share of the channels.
  args: Tensor x, Tensor boxes, Tensor? boxes_num, int[] output_size, float spatial_scale = 1.0
  accepts: float
  compose: psroi_pool

- op: pool_regions
  doc: >-
    Pools rectangles of channels-last images. Each row of `bounds` is a top, a bottom, a left and a
    right, which are limited to the image. An empty rectangle gives zeros.
  args: Tensor x, Tensor images, Tensor bounds, Pooling pooling_type
  accepts: float
  traits: [float32_compute, compute_intensive]
  shape: pool_regions
  validate: validate_ids(images, x)
  kernel: pool_regions

- op: yolo_box
  doc: >-
    Decodes one YOLOv3 head to boxes in images of `img_size`, and their class scores. `anchors` lists
    widths and heights. Boxes whose confidence is below `conf_thresh` are zeros.
  args: >-
    Tensor x, Tensor img_size, int[] anchors, int class_num, float conf_thresh, int downsample_ratio,
    bool clip_bbox = true, float scale_x_y = 1.0, bool iou_aware = false, float iou_aware_factor = 0.5
  results: boxes, scores
  accepts: float
  compose: yolo_box

- op: box_coder
  doc: >-
    Encodes each target box relative to each prior box or, with `code_type="decode_center_size"`, decodes
    `[rows, columns, 4]` offsets. The priors then vary along the columns if `axis` is 0.
  args: >-
    Tensor prior_box, Tensor? prior_box_var, Tensor target_box, str code_type = encode_center_size,
    bool box_normalized = true, int axis = 0
  accepts: float
  compose: box_coder

- op: generate_proposals
  doc: >-
    The region proposals of Faster R-CNN. It decodes the best anchors of each image, limits them to the
    image, drops small ones and applies NMS.
  args: >-
    Tensor scores, Tensor bbox_deltas, Tensor img_size, Tensor anchors, Tensor variances,
    int pre_nms_top_n = 6000, int post_nms_top_n = 1000, float nms_thresh = 0.5, float min_size = 0.1,
    float eta = 1.0, bool pixel_offset = false
  results: rois, scores, rois_num
  accepts: float
  compose: generate_proposals

- op: distribute_fpn_proposals
  doc: >-
    Assigns boxes to pyramid levels by their size. The results are the boxes of each level, their counts
    for each image at each level, and the indices that restore the order.
  args: >-
    Tensor fpn_rois, int min_level, int max_level, int refer_level, int refer_scale,
    bool pixel_offset = false, Tensor? rois_num
  results: out[]
  accepts: float
  compose: distribute_fpn_proposals

- op: collect_fpn_proposals
  doc: The `post_nms_top_n` best boxes of all levels, grouped by image.
  args: Tensor[] rois, Tensor[] scores, Tensor[] rois_num, int post_nms_top_n
  results: rois, rois_num
  compose: collect_fpn_proposals

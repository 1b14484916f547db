"""The numbers of `auto`, each with its reason. Distances between signatures are mean squares in the source's units."""

# Which images are evidence.
BLANK = 1 / 255
"""An image is blank if no band has this amplitude: it is then flat to within rounding to bytes."""
REPEAT = 0.002
"""A sketch repeats an earlier one within this share of their energy: sensor noise does, another picture not."""
REPEAT_DETAIL = 0.5
"""And its finer bands' log power lies within this mean square. The same picture under another shift is new evidence."""
WINDOW = 512
"""The images that a cluster is fitted to, and that repeats are looked for in: 17 for each number of a signature."""

# Which shift an image belongs to.
RIDGE = 0.1
"""Added to a cluster's variances, since a shift can flatten a band to a constant."""
SOURCE_MEMBERS = 4
"""The source's variances count as so many members, so that even one member gives a fit."""
TAILS = 8
"""Degrees of freedom of a cluster. With thin tails, a wide cluster would take a narrow one's odd images."""
OUTLIER = 5.0
"""An image strays at this distance from its cluster, where members average 1. A few in a thousand members do."""
STRAYS, STRAYS_WITHIN = 8, 256
"""So many strays among so many images found a shift: several times the rate at which members stray."""
SHARE_IMAGES = 64
"""A shift's prior is its share of about so many latest images, so a run of one shift holds its ambiguous images."""
DORMANT = 1e-4
"""The prior of a shift that has ended. It returns only for images that fit it far better."""
BIMODAL, BIMODAL_BY_CHANCE = 0.76, 0.5
"""A cluster splits where a cut explains this share of the variance, plus so much over the root of its size. One varied
style must stay whole: a flat distribution reaches 0.75, and a cut fitted to few members reaches more."""
SEPARATION = 0.2
"""The least distance between the parts of a split. The classes of clean images lie closer."""
SMALLEST_PART = 16
"""The fewest members of a part."""
INHERITED = 8
"""A part starts from its parent's sums, counted as so many images: enough to start with, and soon outweighed."""
MOST_SHIFTS = 24
"""Bounds the state and the time of routing."""

# When a shift has changed within its cluster.
WATCHED_DEPTHS = (0.15, 0.35, 0.6)
"""As shares of the norm layers. Style shows early, and later layers show mostly the class."""
WATCH_BLOCK = 32
"""The latest images that are compared with those before them."""
CHANGE, CHANGE_BY_CHANCE, CHANGE_BY_LABELS = 0.1, 4.0, 1.0
"""The gap that shows a change, in units of the variance between images: half of that between two styles of photograph,
plus four times what chance gives, plus the squared change in the label distribution. A new class makes up to 0.6."""

# The trial.
TRIAL_IMAGES = 256
"""On close calls 32 images often choose wrongly, and 256 rarely."""
FEWEST_FOR_A_LEAD = 8
"""A standard error from fewer images means nothing."""
FEWEST_FOR_A_RATE = 32
"""Learning cannot be taken back as a choice can, so its evidence takes more images."""
LEAD, SMALLEST_LEAD = 1.0, 0.005
"""A winner leads by so many standard errors at the end of a trial, and by this much more. The trial is looked at after
every call, so the margin is wider early on, by the fourth root of the share that is done (a Wang-Tsiatis boundary)."""
MASKS_FOR_A_TRIAL = 32
"""A mask says far more than a label, so for masks the margin has narrowed by so many images."""
LONGEST_TRIAL = 1024
"""A visible shift without a winner stays on trial up to so many images."""
SMALLEST_SHIFT, SMALLEST_SPECTRAL_SHIFT = 0.1, 0.25
"""A shift is visible from this gap of the statistics, in units of the variance between images, or of the signatures.
Runs of held-out source images reach half of either, and there a correction can win by moving the decision threshold."""
VISIBLE_BELOW = 0.75
"""A model without BatchNorm or GroupNorm also sees a shift where it keeps less than this share of its agreement on the
source. A few hard classes lower it too, so LEARN_BELOW suffices only where it predicts the source's classes."""
SETTLED_AFTER = 512
"""The winner goes on measuring up to so many images. After that it costs one pass."""
FIRST_RECHECK, LONGEST_UNCHECKED, RECHECK_IMAGES = 2048, 8192, 64
"""After so many images the choice is checked on 64. In the long run that adds 2% to the cost of a clear winner."""
MIRROR_KEEPS, FEWEST_MIRRORED = 0.7, 5
"""A class keeps its meaning in the mirror if this share of at least so many source images do. Arrows keep none."""

# The corrections.
CAUTION = 2.0
"""Multiplies the gap that an uneven label distribution is expected to make: some classes lie far from the rest."""
SKEW_OF_A_SHIFT = 0.02
"""Any shift skews the predicted labels by about this squared distance, so a smaller skew is not followed."""
CONFIDENCE_LEAD, SKEW_LEFT = 1.5, 0.25
"""A larger skew is put down to the shift where aligning with the source's labels raises the confidence by so many
standard errors, and leaves less than this share of the skew. A long tail of classes usually keeps more."""
LABEL_DOUBT = 0.1
"""The share of the gap from uneven labels that is still allowed for once the reference follows the predicted ones."""
EM_STEPS = 10
"""For a call that is all of the sums. A later one moves the estimate less, and takes fewer."""
NEIGHBOURS, ORDERED = 9, 0.15
"""From this lag-1 correlation of the predictions, the label distribution is estimated from so many neighbours' mean."""
POWER_FLOOR = 1e-5
"""Several times the power of rounding to bytes, which is not worth amplifying."""
SCENE_GAIN, SCENE_COLOUR = 0.35, 0.07
"""A segmenter's filter leaves alone a log gain, and a change of colour, up to these: other scenes under the same camera
differ by as much, and undoing that erases small classes or tints large ones. A classifier gains nothing clear by it."""
GAIN_CELLS, SMALLEST_CELL = 64, 2
"""Power is kept for at most 64 x 64 cells of at least 2 x 2 frequencies. The state stays small, and holds no image."""
STACKED_VALUES = 3 * 224 * 224
"""Up to so many values in a call's images, much of a pass is overhead, so the trial's passes are stacked into a few."""

# Learning.
UPDATE_IMAGES = 8
"""The images of one gradient step, however the calls cut them. Streams are short, so many small steps gain most."""
BETAS = (0.0, 0.999)
"""Adam's, without momentum: the targets move with every step, so earlier gradients are soon out of date."""
LEARN_BELOW = 0.9
"""Learning starts where the frozen model keeps less than this share of its agreement on the source. Held-out source
images and mild shifts keep more, and leave little to gain."""
DRIFT_IMAGES = 16
"""What so many latest images pull alike is left out of the gradient. A longer mean lets a collapse get under way."""
LEAST_INFORMATIVE = 0.95
"""Learning ends below this share of the frozen model's information. Learning that undoes a shift raises it. It falls
where one class swallows others, and nothing tells whether that class is the stream's or the shift's."""
SURE, MOST_BROKEN = 0.8, 0.15
"""Learning ends if it overturns this share of the predictions that the frozen model gives this probability, which is
more than are wrong."""

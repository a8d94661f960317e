"""The benchmarks as their publishers lay them out: the `data` section of each one's configs."""

from typing import Any

Section = dict[str, Any]

_I3D_RATE = 25 / 16
_LSTR_FEATURES = ("rgb_kinetics_resnet50/{video}.npy", "flow_kinetics_bninception/{video}.npy")
_LSTR_SOURCE = (
    "The feature folders and target_perframe/ are linked from the README of TeSTra"
    " (github.com/zhaoyue-zephyrus/TeSTra)."
)
_LSTR_INFO = " data_info.json, from that repository's data/, goes beside the data set's folder."

THUMOS: Section = {
    "layout": "wtalc",
    "annotations": "Thumos14reduced-Annotations",
    "features": ("Thumos14reduced-I3D-JOINTFeatures.npy",),
    "train_subsets": ("validation",),
    "test_subsets": ("test",),
    "steps_per_second": _I3D_RATE,
    "source": (
        "Paul, Roy and Roy-Chowdhury publish both with W-TALC (github.com/sujoyp/wtalc-pytorch):"
        " the annotation folder is in that repository, and its README links the I3D features."
    ),
}
THUMOS_BASNET: Section = {
    "layout": "activitynet",
    "root": "data/THUMOS14",
    "annotations": "gt.json",
    "features": ("features/{split}/rgb/{video}.npy", "features/{split}/flow/{video}.npy"),
    "train_subsets": ("train",),
    "test_subsets": ("test",),
    "steps_per_second": _I3D_RATE,
    "source": (
        "Lee, Uh and Byun publish this folder with BaS-Net (github.com/Pilhyeon/BaSNet-pytorch):"
        " gt.json is in its dataset/THUMOS14, and its README links features/."
    ),
}
THUMOS_LSTR: Section = {
    "layout": "lstr",
    "root": "data/THUMOS",
    "annotations": "../data_info.json",
    "features": _LSTR_FEATURES,
    "steps_per_second": 4.0,
    "source": _LSTR_SOURCE + _LSTR_INFO,
}
ACTIVITYNET_12: Section = {
    "layout": "wtalc",
    "annotations": "ActivityNet1.2-Annotations",
    "features": ("ActivityNet1.2-I3D-JOINTFeatures.npy",),
    "steps_per_second": _I3D_RATE,
    "source": (
        "The README of W-TALC (github.com/sujoyp/wtalc-pytorch) links the I3D features. The"
        " annotation folder is in 3C-Net's repository (github.com/naraysa/3c-net)."
    ),
}
ACTIVITYNET_13: Section = {
    "layout": "activitynet",
    "annotations": "activity_net.v1-3.min.json",
    "features": ("sub_activitynet_v1-3.c3d.hdf5",),
    "source": (
        "The ActivityNet Challenge publishes both (activity-net.org/challenges/2016/download.html)."
        " BSN's anet_anno_action.json, beside its video_info_new.csv, also works as"
        " --config.data.annotations."
    ),
}
_TVSERIES_SOURCE = (
    "Nobody may publish features of TVSeries. Its authors (De Geest et al., 2016) give the videos"
    " on request, and LSTR (github.com/amazon-science/long-short-term-transformer) says how to"
    " extract the features."
)
TVSERIES: Section = {
    "layout": "activitynet",
    "root": "data/TVSeries",
    "annotations": "gt-tvseries.json",
    "features": _LSTR_FEATURES,
    "train_subsets": ("train", "validation"),
    "test_subsets": ("test",),
    "steps_per_second": 4.0,
    "source": "gt-tvseries.json is in annotations/ of github.com/gramuah/ia. " + _TVSERIES_SOURCE,
}
TVSERIES_LSTR: Section = {
    **THUMOS_LSTR,
    "root": "data/TVSeries",
    "source": _TVSERIES_SOURCE + _LSTR_INFO,
}

"""The method of Zhang et al. (section III-D, with the settings of IV-A2)."""

"""The stages that train, install and calibrate the hard gate and its drift detector."""

"""What ``import torch_npu`` finds in the children of a process that has the stand-in. It replaces itself."""

import tle.npu_stand_in

tle.npu_stand_in.install()

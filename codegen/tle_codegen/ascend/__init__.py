"""The Ascend target: TLE IR to Linalg, then through Huawei's compiler."""

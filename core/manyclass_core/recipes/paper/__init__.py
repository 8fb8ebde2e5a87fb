"""The published method: Yuan, Guo, Yu, Wang and Yang, ECCV 2020. See docs/method.md."""

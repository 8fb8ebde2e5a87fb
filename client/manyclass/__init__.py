"""Train classifiers with up to millions of classes on ordinary CPUs."""

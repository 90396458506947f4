"""The study of Ando, Eto, Takeuchi and Nakashima (arXiv 2511.02269), redone on this lane."""

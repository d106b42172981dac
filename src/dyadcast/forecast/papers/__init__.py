"""The models of the thesis and of the 2022 comparison. docs/papers.md lists the assumptions."""

"""The prostate MRI pipeline: series choice, analysis, and its SEG and SR."""

ALL = ("d-ts-kfd", "d-ts-nll", "degm", "lgm", "lts", "be-stu", "cn-dpm", "finetune", "joint")
"""What `--methods all` means, beside a sequence's own rows."""

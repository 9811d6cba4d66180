"""Brings a record of format 1 up to format 2, in memory."""

from bench.records.record import Record, Scoring

_RECONSTRUCTION = ["mse", "psnr", "ssim", "rate", "paper_mse", "paper_psnr", "paper_psnr_target", "paper_ssim"]
_SCORERS = {
    "likelihood": (["ll", "ll_task"], ["eval_samples"]),
    "reconstruction": (_RECONSTRUCTION, []),
    "accuracy": (["accuracy"], []),
    "fid": (["fid"], ["fid_extractor", "fid_images"]),
    "interpolation": (["interpolation_mse"], []),
}


def upgrade(record: Record) -> Record:
    protocol, world, end = record.protocol, record.world, len(record.tasks)
    record.format = 2
    protocol |= {
        key: record.execution.pop(key)
        for key in ("bound_images", "bound_steps", "bound_samples")
        if key in record.execution
    }
    if world:
        protocol["headline"] = "accuracy" if world.get("classes") else "ll" if world.get("binary") else "mse"
    if record.method_hash or record.method_settings.get("score") == "kfd":
        record.kds_features = protocol.get("kds_extractor")
    final = {row.metric for row in record.measurements if row.after_task == end}
    for scorer, (metrics, options) in _SCORERS.items():
        if final.intersection(metrics):
            basis = {key: protocol[key] for key in options if key in protocol}
            record.scorings.append(Scoring(scorer=scorer, after_task=end, metrics=metrics, basis=basis))
    if matrix := record.matrix:
        basis = {"headline": matrix.metric, "forgetting_samples": matrix.eval_samples}
        for after_task in matrix.rows:
            if after_task < end or record.status == "done":
                metrics = [matrix.metric if after_task < end else "forgetting"]
                record.scorings.append(
                    Scoring(scorer="forgetting", after_task=after_task, metrics=metrics, basis=basis)
                )
    return record

"""Guessing from a metric's name that higher is better."""

import re

_RISING = re.compile(
    "accura|precision|recall|reward|score|bleu|rouge|meteor|cider|ndcg|jaccard|kappa|likelihood|correlation"
    "|pearson|spearman|matthews|sensitivity|specificity|similarity|silhouette|psnr|ssim|auroc|auprc|aucpr"
    "|exact ?match|(hit|win|success|pass) ?(rate|at)|explained ?variance|r ?squared"
    # These are too short to look for inside other words, such as accumulated or indices.
    r"|\b(val|train|test|eval|mean|avg|roc|pr|[bm])?"
    r"(acc|auc|ap|iou|dice|f ?1|f ?beta|f ?measure|r ?2"
    r"|mrr|mcc|corr|em|chrf|elbo|hits|pass|returns?|rew|tpr)\b"
)
_FALLING = re.compile(
    "loss|error|perplexity|entropy|distance|penalty|brier|neg(ative)? ?log ?likelihood"
    r"|\b(err|r?mse|mae|mape|nll|ppl|wer|cer|fid|cost|regret|time|latency)\b"
)
_NEGATED_BY_SCIKIT_LEARN = re.compile(r"\bneg (mean|median|root|max|brier|log loss)\b")


def looks_higher_is_better(metric: str) -> bool:
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+", metric)).lower()
    # Capitals do not always start a word, as in mIoU.
    plain = " ".join(re.findall(r"[a-z]+|[0-9]+", metric.lower()))
    names = f"{words} | {plain}"
    return bool(
        _NEGATED_BY_SCIKIT_LEARN.search(names) or (_RISING.search(names) and not _FALLING.search(names))
    )

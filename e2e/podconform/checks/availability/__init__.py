"""Load and failure. Under `failurePolicy: Ignore` each hiccup is a pod missed, and under `Fail` a pod refused."""

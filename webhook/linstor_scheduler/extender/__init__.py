"""The kube-scheduler extender that filters and scores nodes by what LINSTOR reports."""

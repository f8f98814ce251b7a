"""The AdmissionReview protocol, and how a webhook is registered for it."""

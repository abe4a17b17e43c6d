# Cloud Storage tells `poll` of each new object, for schedules with on_upload.

# A bucket's notifications are published by the agent of the project that owns the bucket.
data "google_storage_bucket" "uploads" {
  for_each = var.upload_buckets
  name     = each.key
}

data "google_storage_project_service_account" "uploads" {
  for_each = var.upload_buckets
  project  = data.google_storage_bucket.uploads[each.key].project_number
}

# One grant lists them all. With one for each bucket, removing a bucket would cut off its project's others.
resource "google_pubsub_topic_iam_binding" "uploads" {
  count   = length(var.upload_buckets) > 0 ? 1 : 0
  project = var.project
  topic   = google_pubsub_topic.each["uploads"].name
  role    = "roles/pubsub.publisher"
  members = [for agent in data.google_storage_project_service_account.uploads : "serviceAccount:${agent.email_address}"]
}

# One for the whole bucket, which may have only ten, so that a new schedule needs no deploy.
resource "google_storage_notification" "uploads" {
  for_each       = var.upload_buckets
  bucket         = each.key
  topic          = local.topic["uploads"]
  event_types    = ["OBJECT_FINALIZE"]
  payload_format = "JSON_API_V1"

  depends_on = [google_pubsub_topic_iam_binding.uploads, google_pubsub_subscription.kept]
}

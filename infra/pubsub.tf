locals {
  pubsub_agent = "serviceAccount:service-${data.google_project.each[var.project].number}@gcp-sa-pubsub.iam.gserviceaccount.com"
  topic        = { for key, topic in google_pubsub_topic.each : key => "projects/${var.project}/topics/${topic.name}" }
  function_url = { for name, function in google_cloudfunctions2_function.each : name => function.service_config[0].uri }

  # Requests, uploads and events are tried for hours, and then become dead letters.
  kept = merge(
    { submit = { topic = "submit", function = "submit", query = "", filter = null, attempts = 20 } },
    { uploads = { topic = "uploads", function = "poll", query = "", filter = null, attempts = 50 } },
    {
      for name, channel in var.channels : "notify-${name}" => {
        topic    = "events"
        function = "notify"
        query    = "?channel=${name}"
        # A running job may publish one of these a minute, and each push is a billed request.
        filter   = channel.metrics ? null : "NOT attributes.ce-type = \"runbell.job.metrics\""
        attempts = 50
      }
    },
  )

  # Ticks are dropped when old. The minute's tick is apart, so that good hints cannot hide its failure
  # from the alert, and it is not tried again, since the next one does the same work.
  dropped = {
    poll       = { filter = "attributes:${local.scheduled}", backoff = "600s" }
    poll-hints = { filter = "NOT attributes:${local.scheduled}", backoff = "30s" }
  }

  # It is also the push's HTTP timeout, so it leaves room for a cold start.
  ack_deadline = local.timeout + 30
}

resource "google_pubsub_topic" "each" {
  for_each = toset(["submit", "ticks", "events", "uploads", "dead-letter"])
  project  = var.project
  name     = "${var.deployment}-${each.key}"
  labels   = local.labels

  depends_on = [google_project_service.api]
}

resource "google_pubsub_subscription" "kept" {
  for_each                   = local.kept
  project                    = var.project
  name                       = "${var.deployment}-${each.key}"
  topic                      = local.topic[each.value.topic]
  labels                     = local.labels
  filter                     = each.value.filter
  ack_deadline_seconds       = local.ack_deadline
  message_retention_duration = "604800s"

  push_config {
    push_endpoint = "${local.function_url[each.value.function]}/${each.value.query}"

    oidc_token {
      service_account_email = google_service_account.push.email
      audience              = local.function_url[each.value.function] # The default would hold the query.
    }
  }

  retry_policy {
    minimum_backoff = "10s"
    maximum_backoff = "600s"
  }

  dead_letter_policy {
    dead_letter_topic     = local.topic["dead-letter"]
    max_delivery_attempts = each.value.attempts
  }

  expiration_policy {
    ttl = "" # Never. The default deletes a subscription after 31 quiet days.
  }

  depends_on = [
    google_cloud_run_v2_service_iam_member.invoker,
    google_pubsub_subscription.dead_letter,
    google_service_account_iam_member.push_tokens,
  ]
}

resource "google_pubsub_subscription" "dropped" {
  for_each                   = local.dropped
  project                    = var.project
  name                       = "${var.deployment}-${each.key}"
  topic                      = local.topic["ticks"]
  labels                     = local.labels
  filter                     = each.value.filter
  ack_deadline_seconds       = local.ack_deadline
  message_retention_duration = "600s" # The least that Pub/Sub allows.

  push_config {
    push_endpoint = "${local.function_url["poll"]}/"

    oidc_token {
      service_account_email = google_service_account.push.email
      audience              = local.function_url["poll"]
    }
  }

  retry_policy {
    minimum_backoff = each.value.backoff
    maximum_backoff = "600s"
  }

  expiration_policy {
    ttl = ""
  }

  depends_on = [google_cloud_run_v2_service_iam_member.invoker, google_service_account_iam_member.push_tokens]
}

resource "google_pubsub_subscription" "dead_letter" {
  project                    = var.project
  name                       = "${var.deployment}-dead-letter"
  topic                      = local.topic["dead-letter"]
  labels                     = local.labels
  ack_deadline_seconds       = 60
  message_retention_duration = "1209600s"

  expiration_policy {
    ttl = ""
  }
}

# What Pub/Sub itself needs. Without these it fails in silence.

resource "google_service_account_iam_member" "push_tokens" {
  service_account_id = google_service_account.push.name
  role               = "roles/iam.serviceAccountTokenCreator"
  member             = local.pubsub_agent

  depends_on = [google_workload_identity_service_agent.pubsub]
}

resource "google_pubsub_topic_iam_member" "dead_letter" {
  project = var.project
  topic   = google_pubsub_topic.each["dead-letter"].name
  role    = "roles/pubsub.publisher"
  member  = local.pubsub_agent

  depends_on = [google_workload_identity_service_agent.pubsub]
}

resource "google_pubsub_subscription_iam_member" "dead_letter" {
  for_each     = local.kept
  project      = var.project
  subscription = google_pubsub_subscription.kept[each.key].name
  role         = "roles/pubsub.subscriber"
  member       = local.pubsub_agent

  # A new filter replaces the subscription under the same name, and its grants go with the old one.
  lifecycle {
    replace_triggered_by = [google_pubsub_subscription.kept[each.key].id]
  }
}

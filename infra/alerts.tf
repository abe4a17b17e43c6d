locals {
  operators = concat([for channel in google_monitoring_notification_channel.email : channel.name], var.notification_channels)

  good_ticks = format(
    "pubsub_googleapis_com:subscription_push_request_count{%s}",
    join(",", [
      "monitored_resource=\"pubsub_subscription\"",
      "project_id=\"${var.project}\"",
      "subscription_id=\"${google_pubsub_subscription.dropped["poll"].name}\"",
      "response_class=\"ack\"",
    ]),
  )
}

resource "google_monitoring_notification_channel" "email" {
  for_each     = var.operator_emails
  project      = var.project
  display_name = "${var.deployment}: ${each.key}"
  type         = "email"
  labels       = { email_address = each.key }

  depends_on = [google_project_service.api]
}

resource "google_monitoring_alert_policy" "ticks_stopped" {
  project               = var.project
  display_name          = "${var.deployment}: ticks have stopped"
  combiner              = "OR"
  severity              = "CRITICAL"
  notification_channels = local.operators
  user_labels           = local.labels

  conditions {
    display_name = "No tick has succeeded for 20 minutes"

    # A tick also fails while events cannot be published or no job can be followed, in any instance.
    # An absence condition would miss ticks that fail, and a deployment that never had a good one.
    # The query is true of a new deployment too, so the duration is the time that its first tick has: up to
    # 7 minutes for the grant to call poll, 1 for the schedule, and a few for the metric to show.
    condition_prometheus_query_language {
      query                     = "(sum(increase(${local.good_ticks}[5m])) or vector(0)) == 0"
      duration                  = "900s"
      evaluation_interval       = "60s"
      disable_metric_validation = true # A new project has no such series yet.
    }
  }

  documentation {
    mime_type = "text/markdown"
    content   = <<-TEXT
      Runbell is not following jobs, or cannot publish their events. Jobs run on. Run `runbell doctor`,
      then look at the Cloud Scheduler job `${google_cloud_scheduler_job.tick.name}` and the log of `${var.deployment}-poll`.
    TEXT
  }

  # The duration starts with the policy, so all that a good tick needs comes first.
  depends_on = [google_cloud_scheduler_job.tick]
}

resource "google_monitoring_alert_policy" "dead_letters" {
  project               = var.project
  display_name          = "${var.deployment}: dead letters are waiting"
  combiner              = "OR"
  severity              = "ERROR"
  notification_channels = local.operators
  user_labels           = local.labels

  conditions {
    display_name = "A request or an alert could not be delivered"

    condition_threshold {
      filter = join(" AND ", [
        "resource.type = \"pubsub_subscription\"",
        "resource.labels.subscription_id = \"${google_pubsub_subscription.dead_letter.name}\"",
        "metric.type = \"pubsub.googleapis.com/subscription/num_undelivered_messages\"",
      ])
      comparison      = "COMPARISON_GT"
      threshold_value = 0
      duration        = "60s"

      aggregations {
        alignment_period   = "300s"
        per_series_aligner = "ALIGN_MAX"
      }
    }
  }

  documentation {
    mime_type = "text/markdown"
    content   = <<-TEXT
      They wait in the subscription `${google_pubsub_subscription.dead_letter.name}` for 14 days. Run `runbell doctor`
      and mend the cause, then replay them as docs/guides/operating.md in Runbell's repository describes.
    TEXT
  }
}

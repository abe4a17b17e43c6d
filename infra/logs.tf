# The functions read jobs' logs through views, which show them nothing else in a project.

data "google_logging_sink" "default" {
  for_each = var.narrow_log_access ? local.projects : []
  id       = "projects/${each.key}/sinks/_Default"
}

locals {
  # A view is made on a bucket, and an organization may have chosen where a project's bucket is.
  log_bucket_matches = {
    for project, sink in data.google_logging_sink.default :
    project => regexall("^logging\\.googleapis\\.com/projects/${project}/locations/([^/]+)/buckets/([^/]+)$", sink.destination)
    if sink.disabled != true
  }

  # A project that keeps its logs elsewhere is not among these, and is read as a whole.
  log_buckets = {
    for project, found in local.log_bucket_matches :
    project => { location = found[0][0], name = found[0][1] } if length(found) > 0
  }

  # A view's filter has no OR, so each type of resource has its own.
  log_views = merge([
    for project, bucket in local.log_buckets : {
      for kind, type in { jobs = "ml_job", pipelines = "aiplatform.googleapis.com/PipelineJob" } :
      "${project}/${kind}" => {
        parent   = "projects/${project}"
        location = bucket.location
        bucket   = bucket.name
        name     = "${var.deployment}-${kind}${project == var.project ? "" : "-for-${var.project}"}"
        type     = type
      }
    }
  ]...)

  log_view_names = [
    for view in local.log_views : "${view.parent}/locations/${view.location}/buckets/${view.bucket}/views/${view.name}"
  ]
}

resource "google_logging_log_view" "each" {
  for_each    = local.log_views
  parent      = each.value.parent
  location    = each.value.location
  bucket      = each.value.bucket
  name        = each.value.name
  description = "What the ${var.deployment} functions may read."
  filter      = "resource.type = \"${each.value.type}\""
}

resource "google_logging_log_view_iam_member" "reader" {
  for_each = {
    for pair in setproduct(local.job_functions, keys(local.log_views)) :
    join("/", pair) => merge(local.log_views[pair[1]], { function = pair[0] })
  }
  parent   = each.value.parent
  location = each.value.location
  bucket   = each.value.bucket
  name     = each.value.name
  role     = "roles/logging.viewAccessor"
  member   = google_service_account.function[each.value.function].member

  depends_on = [google_logging_log_view.each]
}

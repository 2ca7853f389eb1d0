apiVersion: v2
name: paddock
description: Holds GitLab runners' long polls in a deployment of their own, beside GitLab's chart
type: application
version: 0.3.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
keywords: [gitlab, gitlab-runner, long-polling]

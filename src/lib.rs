//! A graceful long-poll reverse proxy for GitLab runner traffic.

//! The environment variables that a sandboxed plugin sees without an `env:` grant.

use super::grant::name_matches;
use super::named_after;

/// Every sandboxed plugin sees these.
pub(super) const HARMLESS: [&str; 12] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "LANG",
    "LANGUAGE",
    "LC_*",
    "TERM",
    "TZ",
    "NO_COLOR",
    "RPI_SESSION_ID",
    "RPI_OFFLINE",
];

/// The variables that choose a proxy. Programs read them in lower case too.
pub const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];

/// The variables that name a file or folder of TLS roots.
pub const TLS_ROOT_VARIABLES: [&str; 6] = [
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
];

/// What follows `RPI_` in the variables that `rpi` and this host read. A plugin chooses its own
/// name, so no name may lead to one of these.
const OF_RPI: [&str; 25] = [
    "AGENT_DIAGNOSTICS",
    "ANTHROPIC_NON_STREAM",
    "BASH_TIMEOUT",
    "BUILD_VERSION",
    "CHANGELOG_*",
    "CODING_AGENT_*",
    "DEBUG_*",
    "DISABLE_UPDATE_CHECK",
    "EVENT_LOG*",
    "EXPERIMENTAL",
    "EXT_*",
    "EXTENSION*",
    "EXTERNAL_EDITOR",
    "FAKE_PROVIDER_API_KEY",
    "FORCE_TUI",
    "FRAME_DIAGNOSTICS",
    "KITTY_KEYBOARD",
    "MAX_TURNS_PER_RUN",
    "NO_EMOJI",
    "PROVIDER_DIAGNOSTICS*",
    "RECORD_SIZE_AUDIT",
    "SERVER_TOKEN",
    "SKIP_STDIN",
    "TEST_*",
    "TIMING",
];

/// Whether the variable `name` is the plugin's own, as `RPI_TODO` and `RPI_TODO_FILE` are for
/// `librpi_todo`.
pub fn is_own_variable(plugin: &str, name: &str) -> bool {
    name.strip_prefix("RPI_").is_some_and(|rest| {
        named_after(plugin, rest).is_some()
            && !OF_RPI.iter().any(|pattern| name_matches(pattern, rest))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plugin_owns_the_variables_that_are_named_after_it_and_that_rpi_does_not_read() {
        for (plugin, name, is_own) in [
            ("librpi_permission_gate", "RPI_PERMISSION_GATE", true),
            ("librpi_langfuse", "RPI_LANGFUSE_DEBUG", true),
            ("libguard", "RPI_GUARD", true),
            ("libguard", "RPI_GUARDIAN", false),
            ("libgithub", "GITHUB_TOKEN", false),
            ("librpi_server", "RPI_SERVER_TOKEN", false),
            ("librpi_ext", "RPI_EXT_WORKER", false),
            ("librpi_", "RPI_GUARD", false),
        ] {
            assert_eq!(is_own_variable(plugin, name), is_own, "{plugin} {name}");
        }
    }
}

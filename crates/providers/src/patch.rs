//! Reads and applies a plugin's changes to the options of a request.
//!
//! An option that a patch leaves out stays as it is, `null` clears it, and maps are merged.

use std::collections::BTreeMap;
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use rpi_ai::{CacheRetention, SimpleStreamOptions, SimpleStreamOptionsPatch};
use rpi_ext_base::credentials::MASK;
use rpi_ext_registry::normalise::parse_json;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

type Strings = BTreeMap<String, String>;
type Edits = BTreeMap<String, Option<String>>;

#[derive(Debug, Default)]
pub(crate) struct Patch {
    options: SimpleStreamOptionsPatch,
    clears_headers: bool,
    clears_metadata: bool,
}

impl Patch {
    pub(crate) fn parse(json: &str) -> Result<Self, String> {
        let fields: Map<String, Value> =
            parse_json(json).map_err(|error| format!("it is not a JSON object ({error})"))?;
        let mut patch = Self::default();
        for (key, value) in fields {
            patch
                .set(&key, value)
                .map_err(|why| format!("`{key}`: {why}"))?;
        }
        Ok(patch)
    }

    fn set(&mut self, key: &str, value: Value) -> Result<(), String> {
        let time = |value| read(value).map(|ms| ms.map(Duration::from_millis));
        let options = &mut self.options;
        match key {
            "timeoutMs" => options.timeout = Some(time(value)?),
            "streamIdleTimeoutMs" => options.stream_idle_timeout = Some(time(value)?),
            "maxRetryDelayMs" => options.max_retry_delay = Some(time(value)?),
            "maxRetries" => options.max_retries = Some(read(value)?),
            "maxTokens" => options.max_tokens = Some(read(value)?),
            "temperature" => options.temperature = Some(read(value)?),
            "sessionId" => options.session_id = Some(read(value)?),
            "cacheRetention" => {
                options.cache_retention = Some(read(value)?.map(retention).transpose()?)
            }
            "metadata" => {
                options.metadata = read(value)?;
                self.clears_metadata = options.metadata.is_none();
            }
            "headers" => {
                options.headers = read(value)?.map(checked_headers).transpose()?;
                self.clears_headers = options.headers.is_none();
            }
            _ => return Err("no such option can be patched".into()),
        }
        Ok(())
    }

    pub(crate) fn apply(&self, options: &mut SimpleStreamOptions) {
        options.headers.take_if(|_| self.clears_headers);
        options.metadata.take_if(|_| self.clears_metadata);
        self.options.apply(options);
    }
}

fn read<T: DeserializeOwned>(value: Value) -> Result<Option<T>, String> {
    serde_json::from_value(value).map_err(|error| error.to_string())
}

fn retention(name: String) -> Result<CacheRetention, String> {
    match name.to_ascii_lowercase().as_str() {
        "none" => Ok(CacheRetention::None),
        "short" => Ok(CacheRetention::Short),
        "long" => Ok(CacheRetention::Long),
        _ => Err("expected None, Short or Long".into()),
    }
}

fn checked_headers(mut edits: Edits) -> Result<Edits, String> {
    // A plugin that sends back the headers that it was shown must not overwrite a credential.
    edits.retain(|_, value| value.as_deref() != Some(MASK));
    for (name, value) in &edits {
        let value = value.as_deref().unwrap_or_default();
        if HeaderName::try_from(name).is_err() || HeaderValue::try_from(value).is_err() {
            return Err(format!(
                "the header {name:?} holds characters that HTTP forbids"
            ));
        }
    }
    Ok(edits)
}

/// The one patch that turns `old` into `new`.
pub(crate) fn difference(
    old: &SimpleStreamOptions,
    new: &SimpleStreamOptions,
) -> SimpleStreamOptionsPatch {
    fn changed<T: PartialEq + Clone>(old: &T, new: &T) -> Option<T> {
        (old != new).then(|| new.clone())
    }
    SimpleStreamOptionsPatch {
        timeout: changed(&old.timeout, &new.timeout),
        stream_idle_timeout: changed(&old.stream_idle_timeout, &new.stream_idle_timeout),
        max_retries: changed(&old.max_retries, &new.max_retries),
        max_retry_delay: changed(&old.max_retry_delay, &new.max_retry_delay),
        headers: edits(&old.headers, &new.headers, str::eq_ignore_ascii_case),
        metadata: edits(&old.metadata, &new.metadata, str::eq),
        cache_retention: changed(&old.cache_retention, &new.cache_retention).map(Some),
        max_tokens: changed(&old.max_tokens, &new.max_tokens),
        temperature: changed(&old.temperature, &new.temperature),
        session_id: changed(&old.session_id, &new.session_id),
    }
}

fn edits(
    old: &Option<Strings>,
    new: &Option<Strings>,
    same_key: fn(&str, &str) -> bool,
) -> Option<Edits> {
    let kept = || new.iter().flatten();
    let is_gone = |key: &&String| !kept().any(|(other, _)| same_key(key, other));
    let gone = old
        .iter()
        .flat_map(Strings::keys)
        .filter(is_gone)
        .map(|key| (key.clone(), None));
    let set = kept().map(|(key, value)| (key.clone(), Some(value.clone())));
    (old != new).then(|| gone.chain(set).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn any_patch() -> impl Strategy<Value = Value> {
        let map = prop::collection::btree_map("[aAbB]", prop::option::of("[xy\n]"), 0..3);
        let value = prop_oneof![
            Just(Value::Null),
            any::<i64>().prop_map(Value::from),
            (0..9u64).prop_map(Value::from),
            "long|x".prop_map(Value::from),
            map.prop_map(|map| json!(map)),
        ];
        let key =
            "headers|metadata|timeoutMs|maxRetries|temperature|cacheRetention|sessionId|apiKey";
        prop::collection::vec((key, value), 0..2).prop_map(Value::from_iter)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn one_difference_does_what_the_patches_did(patches in prop::collection::vec(any_patch(), 0..12)) {
            let start = Some(Strings::from([("a".into(), "kept".into())]));
            let old = SimpleStreamOptions { headers: start.clone(), metadata: start, ..Default::default() };
            let (mut stepwise, mut at_once) = (old.clone(), old.clone());
            for patch in patches.iter().filter_map(|patch| Patch::parse(&patch.to_string()).ok()) {
                patch.apply(&mut stepwise);
            }
            difference(&old, &stepwise).apply(&mut at_once);

            prop_assert_eq!(format!("{at_once:?}"), format!("{stepwise:?}"));
            prop_assert!(at_once.headers.iter().flatten().all(|(_, value)| !value.contains('\n')));
            prop_assert_eq!(at_once.api_key, None);
        }
    }
}

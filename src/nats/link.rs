//! Where a stream is, and connecting to it.

use std::error::Error;
use std::fmt::{self, Debug, Formatter};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::{
    self, RawMessageError, RawMessageErrorKind, RetentionPolicy, Stream,
};
use async_nats::jetstream::{self, Context};
use async_nats::{Client, ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;

pub(super) type Cause = Box<dyn Error + Send + Sync>;

/// A JetStream stream and the way to reach it; makes publishers and sources.
#[derive(Clone)]
pub struct Link {
    servers: String,
    stream: String,
    subject: String,
    options: ConnectOptions,
}

/// What went wrong between a bus and a stream.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct LinkError {
    action: String,
    cause: Cause,
}

impl LinkError {
    pub(super) fn new(action: impl Into<String>, cause: impl Into<Cause>) -> Self {
        Self {
            action: action.into(),
            cause: cause.into(),
        }
    }
}

pub(super) struct Connection {
    pub client: Client,
    pub context: Context,
    pub stream: Stream,
    pub subject: String,
}

impl Link {
    /// `servers` is a URL such as `nats://host:4222` or `tls://user:password@host`, or several with
    /// commas between. A stream that does not exist is created, on disk and without limits.
    pub fn new(servers: impl Into<String>, stream: impl Into<String>) -> Self {
        let stream = stream.into();
        let subject = format!("flintbus.{stream}");
        Self {
            servers: servers.into(),
            stream,
            subject,
            options: ConnectOptions::new(),
        }
    }

    /// The subject of the messages, instead of `flintbus.STREAM`. A source's may have wildcards.
    #[must_use]
    pub fn subject(mut self, subject: impl Into<String>) -> Self {
        self.subject = subject.into();
        self
    }

    /// Credentials, certificates and the client's other settings.
    #[must_use]
    pub fn options(mut self, options: ConnectOptions) -> Self {
        self.options = options;
        self
    }

    pub(super) fn has_wildcard(&self) -> bool {
        self.subject
            .split('.')
            .any(|token| token == "*" || token == ">")
    }

    /// Connects on a new thread, waits for `prepare`, and leaves the thread to `serve`.
    pub(super) fn start<Ready: Send + 'static, State, End: Send + 'static>(
        &self,
        prepare: impl AsyncFnOnce(Connection) -> Result<(Ready, State), LinkError> + Send + 'static,
        serve: impl AsyncFnOnce(State) -> End + Send + 'static,
    ) -> Result<(Ready, JoinHandle<Option<End>>), LinkError> {
        let cannot_start = |cause: Cause| LinkError::new("start the NATS thread", cause);
        let link = self.clone();
        let (tell, told) = mpsc::channel();
        let run = move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            let prepared = runtime
                .map_err(|error| cannot_start(error.into()))
                .and_then(|runtime| {
                    let prepared =
                        runtime.block_on(async { prepare(link.connect().await?).await })?;
                    Ok((runtime, prepared))
                });
            let (runtime, (ready, state)) = prepared.map_err(|error| tell.send(Err(error))).ok()?;
            tell.send(Ok(ready)).ok()?;
            Some(runtime.block_on(serve(state)))
        };
        let thread = thread::Builder::new()
            .name("flintbus-nats".into())
            .spawn(run);
        let thread = thread.map_err(|error| cannot_start(error.into()))?;
        Ok((
            told.recv().map_err(|error| cannot_start(error.into()))??,
            thread,
        ))
    }

    async fn connect(self) -> Result<Connection, LinkError> {
        let Self {
            servers,
            stream: name,
            subject,
            mut options,
        } = self;
        let servers: Result<Vec<ServerAddr>, _> =
            servers.split(',').map(|url| url.trim().parse()).collect();
        let servers = servers.map_err(|error| LinkError::new("read the NATS URL", error))?;

        // Other NATS clients take credentials from the URL; this one leaves that to its caller.
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        options = match servers
            .iter()
            .find_map(|url| Some((url.username()?, url.password())))
        {
            Some((user, Some(password))) => {
                options.user_and_password(decoded(user), decoded(password))
            }
            Some((token, None)) => options.token(decoded(token)),
            None => options,
        };
        let client = options.connect(&servers).await.map_err(|error| {
            let places = Vec::from_iter(
                servers
                    .iter()
                    .map(|it| format!("{}:{}", it.host(), it.port())),
            );
            LinkError::new(format!("connect to NATS at {}", places.join(", ")), error)
        })?;

        let context = jetstream::new(client.clone());
        let stream = open_stream(&context, &name, &subject).await;
        let stream =
            stream.map_err(|cause| LinkError::new(format!("use the stream {name:?}"), cause))?;
        Ok(Connection {
            client,
            context,
            stream,
            subject,
        })
    }
}

async fn open_stream(context: &Context, name: &str, subject: &str) -> Result<Stream, Cause> {
    let config = stream::Config {
        name: name.into(),
        subjects: vec![subject.into()],
        ..Default::default()
    };
    let stream = context.get_or_create_stream(config).await?;
    if stream.cached_info().config.retention != RetentionPolicy::Limits {
        return Err(
            "its retention policy must be `limits`, so that messages stay once read".into(),
        );
    }
    Ok(stream)
}

/// Treats the lack of a message as an answer.
pub(super) fn found(
    answer: Result<StreamMessage, RawMessageError>,
) -> Result<Option<StreamMessage>, RawMessageError> {
    match answer {
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        answer => answer.map(Some),
    }
}

impl Debug for Link {
    /// Leaves out the URLs and the options, which may hold secrets.
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut link = f.debug_struct("Link");
        link.field("stream", &self.stream)
            .field("subject", &self.subject)
            .finish_non_exhaustive()
    }
}

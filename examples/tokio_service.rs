//! The bus in a tokio service that sends a feed to TCP clients. Each client has a receiver with a
//! dropping policy, so one that stops reading loses lines, is told how many, and holds nobody up.

use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use flintbus::{Bus, Overflow, Receiver, RecvError};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

const LINES: u64 = 200_000;

async fn serve(mut client: TcpStream, mut feed: Receiver<String>) -> io::Result<()> {
    loop {
        // The lines are copied out, so the guard is gone before the write that may take long.
        let text: String = match feed.recv_many_async(256).await {
            Ok(lines) => lines.iter().map(String::as_str).collect(),
            Err(RecvError::Gap(missed)) => format!("missed {missed}\n"),
            Err(RecvError::Stopped) => return Ok(()),
        };
        client.write_all(text.as_bytes()).await?;
    }
}

/// Reads to the end. Returns how many lines came, and how many it was told it had missed.
async fn read_feed(connection: TcpStream) -> io::Result<(u64, u64)> {
    let (mut lines, mut got, mut missed) = (BufReader::new(connection).lines(), 0, 0);
    while let Some(line) = lines.next_line().await? {
        match line.strip_prefix("missed ") {
            Some(count) => missed += count.parse::<u64>().map_err(io::Error::other)?,
            None => got += 1,
        }
    }
    Ok((got, missed))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let bus = Bus::<String>::builder().build()?;
    bus.start()?;
    let server = TcpListener::bind(SocketAddr::from(([127, 0, 0, 1], 0))).await?;
    let connect = async || -> Result<TcpStream, Box<dyn std::error::Error>> {
        let connection = TcpStream::connect(server.local_addr()?).await?;
        let (client, address) = server.accept().await?;
        let feed = bus
            .listener(address.to_string())
            .overflow(Overflow::DropOldest)
            .subscribe()?;
        tokio::spawn(serve(client, feed));
        Ok(connection)
    };
    let eager = tokio::spawn(read_feed(connect().await?));
    let asleep = connect().await?;

    let began = Instant::now();
    for number in 0..LINES {
        bus.post_async(format!("{number:>100}\n")).await?;
    }
    println!(
        "posted {LINES} lines in {:.1?}, while one client read nothing",
        began.elapsed()
    );
    bus.stop_async().await;

    for (name, (got, missed)) in [
        ("eager", eager.await??),
        ("asleep", read_feed(asleep).await?),
    ] {
        println!("the {name} client got {got} lines and was told of {missed} more");
    }
    Ok(())
}

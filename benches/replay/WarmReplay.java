import java.io.BufferedInputStream;
import java.io.FileInputStream;
import java.io.InputStream;
import org.apache.spark.SparkConf;
import org.apache.spark.io.ZStdCompressionCodec;
import org.apache.spark.scheduler.ReplayListenerBus;
import org.apache.spark.scheduler.SparkListener;

/** Replays each log through Spark's ReplayListenerBus to an idle listener, and prints the seconds. */
public class WarmReplay {
  public static void main(String[] logs) throws Exception {
    for (String log : logs) {
      ReplayListenerBus bus = new ReplayListenerBus();
      bus.addListener(new SparkListener() {});
      long start = System.nanoTime();
      try (InputStream input = open(log)) {
        if (!bus.replay(input, log, false, ReplayListenerBus.SELECT_ALL_FILTER())) {
          throw new IllegalStateException("Spark gave up on " + log);
        }
      }
      System.out.println((System.nanoTime() - start) / 1e9);
    }
  }

  private static InputStream open(String log) throws Exception {
    InputStream file = new BufferedInputStream(new FileInputStream(log));
    return log.endsWith(".zstd")
        ? new ZStdCompressionCodec(new SparkConf()).compressedContinuousInputStream(file)
        : file;
  }
}

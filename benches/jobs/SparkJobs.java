import java.util.Arrays;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import java.util.function.LongSupplier;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.api.java.JavaSparkContext;
import scala.Tuple2;

/** The jobs of workloads.rs on Spark. Arguments: case, repeats, expected count, text file. */
public class SparkJobs {
  static final int PARTITIONS = 8;

  /** A partition's pairs, made as they are drawn. With no limit on the keys, they are any longs. */
  static final class Pairs implements Iterator<Tuple2<Long, Long>> {
    private final long end;
    private final long keys;
    private long index;

    Pairs(long part, long each, long keys) {
      this.index = part * each;
      this.end = index + each;
      this.keys = keys;
    }

    @Override
    public boolean hasNext() {
      return index < end;
    }

    @Override
    public Tuple2<Long, Long> next() {
      long random = (index ^ index >>> 30) * 0xbf58476d1ce4e5b9L;
      random = (random ^ random >>> 27) * 0x94d049bb133111ebL;
      random ^= random >>> 31;
      return new Tuple2<>(keys > 0 ? Long.remainderUnsigned(random, keys) : random, index++);
    }
  }

  static JavaPairRDD<Long, Long> pairs(JavaSparkContext spark, long total, long keys) {
    List<Long> parts = java.util.stream.LongStream.range(0, PARTITIONS).boxed().toList();
    return spark.parallelize(parts, PARTITIONS).flatMapToPair(part -> new Pairs(part, total / PARTITIONS, keys));
  }

  static LongSupplier job(JavaSparkContext spark, String name, int expected, String text) {
    return switch (name) {
      case "reduce" -> () -> pairs(spark, 20L * expected, expected).reduceByKey(Long::sum, PARTITIONS).count();
      case "sort" -> () -> pairs(spark, expected, 0).sortByKey(true, PARTITIONS).count();
      case "words" -> () -> spark.textFile(text, PARTITIONS)
          .flatMap(line -> Arrays.asList(line.split(" ")).iterator())
          .mapToPair(word -> new Tuple2<>(word, 1L))
          .reduceByKey(Long::sum, PARTITIONS)
          .count();
      default -> spark.parallelize(Collections.nCopies(expected, 1), expected)::count;
    };
  }

  public static void main(String[] arguments) {
    SparkConf conf = new SparkConf().setAppName("jobs");
    conf.set("spark.ui.enabled", "false").set("spark.driver.host", "127.0.0.1");
    int expected = Integer.parseInt(arguments[2]);
    try (JavaSparkContext spark = new JavaSparkContext(conf)) {
      LongSupplier job = job(spark, arguments[0], expected, arguments[3]);
      if (arguments[0].equals("first")) {
        System.out.println(job.getAsLong());
        return;
      }
      for (int left = Integer.parseInt(arguments[1]); left > 0; left--) {
        long start = System.nanoTime();
        long count = job.getAsLong();
        System.out.println((System.nanoTime() - start) / 1e9);
        if (count != expected) {
          throw new IllegalStateException("counted " + count + ", not " + expected);
        }
      }
    }
  }
}

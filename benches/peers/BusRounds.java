import java.util.Scanner;
import org.apache.spark.api.java.JavaSparkContext;

/** Reads "producers listeners" lines, and answers each with a round's rate in millions a second. */
public class BusRounds {
  public static void main(String[] args) throws Exception {
    try (JavaSparkContext spark = new JavaSparkContext(Baseline.conf());
        Scanner requests = new Scanner(System.in)) {
      while (requests.hasNextInt()) {
        System.out.println(Baseline.bus(spark, requests.nextInt(), requests.nextInt(), true));
      }
    }
  }
}

"""A Spark application whose event log is about 260 MB: 80 SQL jobs of 500 tasks each."""

from pyspark.sql import SparkSession

spark = (
    SparkSession.builder.appName("replay benchmark")
    .config("spark.sql.adaptive.enabled", "false")
    .config("spark.sql.shuffle.partitions", "400")
    .getOrCreate()
)
for job in range(80):
    rows = spark.range(job, job + 100_000, numPartitions=100)
    rows.selectExpr("id % 1000 AS key", "id").groupBy("key").sum("id").collect()
spark.stop()

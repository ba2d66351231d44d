import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.File;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.SchemaAndValue;
import org.apache.kafka.connect.header.Header;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.storage.SimpleHeaderConverter;
import org.apache.kafka.connect.storage.StringConverter;
import org.apache.kafka.connect.transforms.Transformation;

/** Prints what Apache Kafka's own converters and transforms make of each case in a file, one line for each. */
public class KafkaResults {
    static final ObjectMapper JSON = new ObjectMapper();
    static final JsonConverter CONVERTER = new JsonConverter();

    public static void main(String[] arguments) throws Exception {
        CONVERTER.configure(Map.of(), false);
        JsonNode file = JSON.readTree(new File(arguments[0]));
        for (JsonNode one : file.get("cases")) {
            SchemaAndValue key = read(file.get("key"));
            SchemaAndValue value = read(file.get("values").get(one.get("value").asText()));
            SinkRecord record = new SinkRecord(
                    "shop.orders", 2, key.schema(), key.value(), value.schema(), value.value(), 31, 1740746096789L,
                    TimestampType.CREATE_TIME);
            record.headers().addString("trace", "abc");
            for (JsonNode step : one.get("steps")) {
                record = transform(step).apply(record);
            }
            System.out.println(record == null ? "null" : describe(record));
        }
    }

    static SchemaAndValue read(JsonNode message) throws Exception {
        return CONVERTER.toConnectData("", message.isNull() ? null : JSON.writeValueAsBytes(message));
    }

    static JsonNode write(Schema schema, Object value) throws Exception {
        return value == null ? null : JSON.readTree(CONVERTER.fromConnectData("", schema, value));
    }

    @SuppressWarnings("unchecked")
    static Transformation<SinkRecord> transform(JsonNode step) throws Exception {
        Map<String, String> settings = JSON.convertValue(step, HashMap.class);
        Class<?> type = Class.forName("org.apache.kafka.connect.transforms." + settings.remove("type"));
        Transformation<SinkRecord> transform = (Transformation<SinkRecord>) type.getConstructor().newInstance();
        transform.configure(settings);
        return transform;
    }

    static JsonNode describe(SinkRecord record) throws Exception {
        ObjectNode result = JSON.createObjectNode().put("topic", record.topic());
        result.put("key_text", text(new StringConverter().fromConnectData("", record.keySchema(), record.key())));
        result.set("key", write(record.keySchema(), record.key()));
        result.set("value", write(record.valueSchema(), record.value()));
        ObjectNode headers = result.putObject("headers");
        for (Header header : record.headers()) {
            headers.put(header.key(), text(new SimpleHeaderConverter().fromConnectHeader("", "", header.schema(), header.value())));
        }
        return result;
    }

    static String text(byte[] bytes) {
        return new String(bytes, StandardCharsets.UTF_8);
    }
}
